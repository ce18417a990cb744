import tracemalloc

import h5py
import numpy as np
import pytest

from idealobs.studies.errors import InputError
from idealobs.studies.file_access import FileAccess
from idealobs.studies.importers.database import list_database, read_database
from tests.support.file_writers import DATABASE_FORMATS, make_small_database, write_database

DATABASE = make_small_database()


def load_database(path, defect="", access=None):
    return read_database(list_database(path, access or FileAccess()), ["heart", "body"], [defect])


def replace_value(name, index, value):
    values = DATABASE[name].copy()
    values[index] = value
    return {name: values}


@pytest.mark.parametrize("file_format", DATABASE_FORMATS)
def test_read_database_in_every_format_preserves_axes(tmp_path, file_format):
    database = make_small_database(2, (5, 3, 4))
    actual = load_database(write_database(tmp_path, database, file_format))
    assert actual.keys() == database.keys()
    for name, values in database.items():
        np.testing.assert_array_equal(actual[name], values, strict=True)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"body": DATABASE["body"][:, :2]}, "body is 4 x 2 x 8, but heart is 4 x 3 x 8"),
        (replace_value("body", (2, 1, 5), np.nan), r"body has NaN .* \[2, 1, 5\]"),
        ({"body": np.full((4, 3, 8), 1e300)}, "body has NaN or infinite"),
        (
            replace_value("heart", (3, 0, 1), -2),
            r"heart has negative values, such as -2 at index \[3, 0, 1\]",
        ),
        (
            replace_value("defect", (1, 2, 3), 10),
            r"anatomy 1 is larger than its heart: 10 against .* \[2, 3\]",
        ),
        (replace_value("defect", 2, 0), "defect of anatomy 2 is 0 everywhere"),
        ({"kidney": DATABASE["body"]}, r"\[background.activity\] has no kidney"),
        ({"body": None}, "no projections of body"),
        ({"defect": None}, "there is no defect"),
        ({"Heart": DATABASE["heart"]}, "count as one name"),
        ({"weight": np.ones(3)}, "weight has 3 values"),
        ({"weight": np.array([1, 1, -1, 1])}, "weight is -1 for anatomy 2"),
        ({"weights": np.ones(4)}, "name them weight"),
        ({f"size{i}": np.ones(4) for i in range(100)}, "104 arrays or columns exceeds the limit"),
        ({"notes": np.array([{}])}, "Python objects"),
    ],
)
def test_read_database_with_invalid_arrays_names_file_and_cause(tmp_path, change, cause):
    database = {name: values for name, values in (DATABASE | change).items() if values is not None}
    with pytest.raises(InputError, match=rf"database\.npz: .*{cause}"):
        load_database(write_database(tmp_path, database))


def test_read_database_with_several_defects_selects_one(tmp_path):
    defects = {"defect_anterior": DATABASE["heart"] / 2, "Defect inferior": DATABASE["heart"] / 8}
    path = write_database(tmp_path, {"heart": DATABASE["heart"], "body": DATABASE["body"], **defects})
    np.testing.assert_array_equal(load_database(path, "inferior")["defect"], DATABASE["heart"] / 8)
    with pytest.raises(InputError, match=r"several defects.*defect_anterior, defect_inferior"):
        load_database(path)


def test_read_database_with_defect_rounding_excess_clips_to_heart(tmp_path):
    actual = load_database(
        write_database(tmp_path, DATABASE | {"defect": DATABASE["heart"] * np.float32(1.000001)})
    )
    np.testing.assert_array_equal(actual["defect"], DATABASE["heart"])


def test_read_database_with_european_manifest_matches_plain_csv(tmp_path):
    clean = write_database(tmp_path / "scans", DATABASE, "csv of interfile")
    rows = clean.read_text().splitlines()[1:]
    rows = [f"{row},fine".replace(",", ";").replace("database", "scans\\database") for row in rows]
    rows = [row.replace(";2.", ";2,").replace(";3.", ";3,") for row in rows]
    (saved := tmp_path / "saved.csv").write_text(
        "\r\n".join(["Our scans;;;;", "", "HEART;Body ;defect;LV radius;Notes", *rows, ";;;;"]), "utf-8-sig"
    )
    np.testing.assert_equal(load_database(saved), load_database(clean))


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("database_body_1.h00", "", r"database\.csv: line 3, column body: the cell is empty"),
        ("database_body_1.h00", "lost.npy", r"lost\.npy: no such file"),
        ("database_body_1.h00", "wide.npy", r"wide\.npy: .* 3 x 9, .* database_body_0\.h00 is 3 x 8"),
        ("database_body_1.h00", "negative.npy", r"negative\.npy: body has negative"),
        ("database_body_1.h00", "../private.npy", "outside the directories"),
        ("database_defect_2.h00", "database_body_2.h00", r"anatomy 2 \(line 4\) is larger than its heart"),
        ("3.0", "3 cm", "line 5, column lv_radius: '3 cm'"),
    ],
)
def test_read_database_with_invalid_manifest_names_line_or_file(tmp_path, old, new, cause):
    path = write_database(directory := tmp_path / "uploads", DATABASE, "csv of interfile")
    np.save(directory / "wide.npy", np.ones((3, 9)))
    np.save(directory / "negative.npy", -np.ones((3, 8)))
    np.save(tmp_path / "private.npy", np.ones((3, 8)))
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(InputError, match=cause):
        load_database(path, access=FileAccess((directory,)))


@pytest.mark.parametrize("link_type", ["external link", "soft link", "external storage", "virtual"])
def test_read_database_with_hdf5_external_data_raises(tmp_path, link_type):
    other = write_database(tmp_path, DATABASE, "hdf5", "other")
    with h5py.File(path := write_database(tmp_path, DATABASE, "hdf5"), "a") as file:
        del file["body"]
        if link_type == "external link":
            file["body"] = h5py.ExternalLink(other, "body")
        elif link_type == "soft link":
            file.create_group("group")["link"] = h5py.ExternalLink(other, "body")
            file["body"] = h5py.SoftLink("/group/link")
        elif link_type == "external storage":
            file.create_dataset("body", (4, 3, 8), "u1", external=[(other, 0, 96)])
        else:
            layout = h5py.VirtualLayout((4, 3, 8), "f8")
            layout[:] = h5py.VirtualSource(other, "body", (4, 3, 8))
            file.create_virtual_dataset("body", layout)
    with pytest.raises(InputError, match="body is a link, or keeps its data in another file"):
        load_database(path)


@pytest.mark.parametrize("file_format", ["npz", "hdf5", "matlab5"])
def test_read_database_over_size_limit_raises_before_loading(tmp_path, monkeypatch, file_format):
    zeros = np.zeros((16, 256, 256), np.float32)
    path = write_database(tmp_path, dict.fromkeys(("heart", "body", "defect"), zeros), file_format)
    list_database(path, FileAccess())  # The reader's own imports must not be measured.
    monkeypatch.setenv("IDEALOBS_MAX_DATABASE_BYTES", str(2 * zeros.nbytes))
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=r"database\..*exceeds the limit.*IDEALOBS_MAX_DATABASE_BYTES"):
            load_database(path)
        assert tracemalloc.get_traced_memory()[1] < zeros.nbytes / 2
    finally:
        tracemalloc.stop()
