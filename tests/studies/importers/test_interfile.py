from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays_of

from idealobs.studies.errors import InputError
from idealobs.studies.file_access import FileAccess
from idealobs.studies.importers.formats import select_array
from idealobs.studies.importers.interfile import list_interfile
from tests.support.file_writers import write_interfile

VALUES = np.arange(24, dtype="<u2").reshape(2, 3, 4)
KEYS = [
    *(f"{key} [{axis}]" for key in ("!matrix size", "scaling factor (mm/pixel)") for axis in (1, 2, 3, 4)),
    *("!name of data file", "!data offset in bytes", "data starting block", "imagedata byte order"),
    *("!number format", "!number of bytes per pixel", "!number of projections", "total number of images"),
    *("number of energy windows", "number of detector heads", "number of slices", "NUD/rescale slope"),
    *("slice thickness (pixels)", "patient rotation", "!INTERFILE"),
]


def read_values(path, access=None):
    return select_array(path, access or FileAccess(), "").read()


@pytest.fixture(scope="module")
def header(tmp_path_factory):
    return tmp_path_factory.mktemp("interfile") / "scan.hs"


@given(
    values=arrays_of.arrays(
        st.sampled_from([order + kind for order in "<>" for kind in ("u1", "i2", "u2", "i4", "f4", "f8")]),
        arrays_of.array_shapes(min_dims=3, max_dims=3),
    ),
    offset=st.integers(0, 99),
    transform_key=st.sampled_from([str.upper, str.title, lambda key: key.replace(" ", "_").strip("!")]),
    ending=st.sampled_from(["\n", "\r\n", " ; a remark\n;!matrix size [1] := 999\n"]),
)
def test_list_interfile_with_any_dtype_and_key_spelling_round_trips(
    header, values, offset, transform_key, ending
):
    lines = [
        line.split(":=") for line in write_interfile(header, values, offset=offset).read_text().splitlines()
    ]
    header.write_bytes(
        "".join(f"{transform_key(key)}:={value}{ending}" for key, value in lines[:-1]).encode() + b"\x1a\xff"
    )
    np.testing.assert_array_equal(read_values(header), values, strict=True)


# These two call the reader itself, since `list_arrays` would convert any exception to `FileError`.
@settings(max_examples=300)
@given(
    st.dictionaries(
        st.sampled_from(KEYS),
        st.none() | st.integers(-2, 30) | st.integers() | st.floats() | st.text(st.characters(codec="ascii")),
        max_size=4,
    )
)
def test_list_interfile_with_arbitrary_values_returns_data_or_input_error(header, keys):
    with suppress(InputError):
        (stored,) = list_interfile(write_interfile(header, VALUES, keys), FileAccess()).values()
        assert stored.load_values().size == stored.size


@settings(max_examples=200)
@given(st.integers(0, 300), st.integers(0, 30), st.binary(max_size=20))
def test_list_interfile_with_corrupt_header_returns_data_or_input_error(
    header, start, length, inserted_bytes
):
    text = write_interfile(header, VALUES).read_bytes()
    header.write_bytes(text[:start] + inserted_bytes + text[start + length :])
    with suppress(InputError):
        (stored,) = list_interfile(header, FileAccess()).values()
        assert stored.load_values().size == stored.size


def test_list_interfile_with_gate_blocks_reads_all_heads_and_windows(header):
    values = np.arange(2 * 3 * 5 * 4 * 6, dtype="<u2").reshape(2, 3 * 5, 4, 6)
    header.with_suffix(".sin").write_bytes(values.tobytes())
    head = (
        "!number of images/energy window := 15\n!matrix size [1] := 6\n!matrix size [2] := 4\n"
        "!number format := unsigned integer\n!number of bytes per pixel := 2\n!number of projections := 5\n"
    )
    header.write_text(
        "!INTERFILE :=\n!data starting block := 0\n!name of data file := output/scan.sin\n"
        "!total number of images := 30\nimagedata byte order := LITTLEENDIAN\nnumber of energy windows := 2\n"
        + 2
        * ("number of detector heads := 3\n" + 3 * head)
    )
    np.testing.assert_array_equal(read_values(header), values)


def test_list_interfile_without_byte_order_uses_big_endian(header):
    write_interfile(
        header, VALUES.astype(">f4"), {"imagedata byte order": None, "!number format": "short float"}
    )
    np.testing.assert_array_equal(read_values(header), VALUES)


def test_list_interfile_with_rescale_keys_applies_them(header):
    write_interfile(header, VALUES, {"NUD/rescale slope": "+5.0e-01", "NUD/rescale intercept": 3})
    np.testing.assert_array_equal(read_values(header), VALUES / 2 + 3)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"!number of projections": 3}, r"scan\.dat: 48 bytes .* takes 72: it is truncated"),
        ({"!number of projections": 1}, "longer than declared"),
        ({"matrix size[1]": 5}, "both '4' and '5'"),
        ({"!matrix size [2]": None}, r"scan\.hs: the key 'matrix size \[2\]' is missing"),
        ({"!matrix size [3]": "{1, 2, 1}"}, "must be one number"),
        ({"!number format": "ASCII"}, "use float"),
        ({"!name of data file": "lost.s"}, r"lost\.s: no such file"),
    ],
)
def test_list_interfile_with_inconsistent_header_raises(header, keys, cause):
    with pytest.raises(InputError, match=cause):
        read_values(write_interfile(header, VALUES, keys))


def test_list_interfile_with_data_outside_allowed_directories_raises(tmp_path):
    (allowed_directory := tmp_path / "uploads").mkdir()
    (tmp_path / "private.dat").write_bytes(VALUES.tobytes())
    path = write_interfile(allowed_directory / "scan.hs", VALUES, {"!name of data file": "../private.dat"})
    assert read_values(path).sum() == VALUES.sum()
    with pytest.raises(InputError, match="data file cannot be read"):
        read_values(path, FileAccess((allowed_directory,)))


def test_list_interfile_with_double_format_reads_float64(header):
    values = VALUES / 7
    write_interfile(header, values, {"!number format": "double", "!number of bytes per pixel": None})
    np.testing.assert_array_equal(read_values(header), values, strict=True)


@pytest.mark.parametrize(
    ("keys", "factor"),
    [
        ({"quantification units": 0.25}, 0.25),
        ({"quantification units": 0.25, "image scaling factor[1]": 0.25}, 0.25),
        ({"quantification units": 0.25, "image scaling factor[1]": 1}, 0.25),
        ({"quantification units": "counts"}, 1),
    ],
)
def test_list_interfile_with_quantification_units_scales_once(header, keys, factor):
    np.testing.assert_array_equal(read_values(write_interfile(header, VALUES, keys)), VALUES * factor)


@pytest.mark.parametrize(
    ("pixel_mm", "keys", "expected_mm"),
    [
        (4, {"slice thickness (pixels)": 1}, 4),
        (4, {"slice thickness (pixels)": 4}, 4),
        (8, {"slice thickness (pixels)": 2}, 16),
        (8, {"slice thickness (pixels)": 6}, 6),
        (4, {"slice thickness (pixels)": 2}, None),
        (2, {"slice thickness (pixels)": 2}, None),
        (4, {"slice thickness (pixels)": 2, "!originating system": "GATE"}, 2),
        (4, {"slice thickness (pixels)": 2.00001, "!version of keys": "STIR4.0"}, 2),
        (4, {"slice thickness (pixels)": 2, "conversion program": "(X)MedCon"}, 8),
        (4, {"slice thickness (pixels)": 2, "centre-centre slice separation (pixels)": 3}, 12),
    ],
)
def test_list_interfile_slice_spacing_is_unambiguous_or_unset(header, pixel_mm, keys, expected_mm):
    keys = keys | {f"scaling factor (mm/pixel) [{axis}]": pixel_mm for axis in (1, 2)}
    geometry = select_array(write_interfile(header, VALUES, keys), FileAccess(), "").geometry
    assert geometry.voxel_mm == (expected_mm and (pixel_mm, pixel_mm, expected_mm))
