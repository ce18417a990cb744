from contextlib import suppress

import h5py
import nibabel
import numpy as np
import pytest
import scipy.io
from hypothesis import given, settings
from hypothesis import strategies as st

from idealobs.studies.errors import InputError
from idealobs.studies.importers.images import read_images
from tests.support.file_writers import write_interfile, write_matlab73

IMAGES = np.arange(5 * 3 * 4, dtype=np.float32).reshape(5, 3, 4) - 7


def write_hdf5(path, images):
    with h5py.File(path, "w") as file:
        file["scans"] = images


WRITERS = {
    "images.npy": np.save,
    "images.npz": lambda path, images: np.savez(path, truth=np.arange(5), images=images),
    "images.H5": write_hdf5,
    "images.mat": lambda path, images: scipy.io.savemat(path, {"g": images}),
    "images73.mat": lambda path, images: write_matlab73(path, {"g": images}),
    "images.h33": lambda path, images: write_interfile(path, images.reshape(-1, 3, 4)),
    "images.nii": lambda path, images: nibabel.save(nibabel.Nifti1Image(images.T, np.eye(4)), path),
}


@pytest.mark.parametrize("name", WRITERS)
def test_read_images_in_every_format_returns_same_stack(tmp_path, name):
    for images in (IMAGES, IMAGES[0]):
        WRITERS[name](tmp_path / name, images)
        expected = images.reshape(-1, 3, 4).astype(np.float64)
        np.testing.assert_array_equal(read_images(tmp_path / name, (3, 4)), expected, strict=True)


@pytest.mark.parametrize("name", [name for name in WRITERS if not name.endswith("h33")])
@pytest.mark.parametrize("fraction", [0, 0.3, 0.95])
def test_read_images_with_truncated_file_names_file(tmp_path, name, fraction):
    WRITERS[name](path := tmp_path / name, IMAGES)
    path.write_bytes(path.read_bytes()[: int(fraction * path.stat().st_size)])
    with pytest.raises(InputError, match=f"{name}: .*truncated"):
        read_images(path, (3, 4))


@pytest.mark.parametrize(
    ("images", "cause"),
    [
        (IMAGES.transpose(1, 2, 0), "put the image index axis first"),
        (IMAGES.transpose(0, 2, 1), "is 5 x 4 x 3, but this system's images are 3 x 4"),
        (np.where(IMAGES == 6, np.nan, IMAGES), r"NaN .* index \[1, 0, 1\]"),
        (IMAGES + 1j, "save real numbers"),
        (IMAGES.astype(object), "Python objects"),
    ],
)
def test_read_images_with_invalid_array_raises(tmp_path, images, cause):
    np.save(tmp_path / "images.npy", images)
    with pytest.raises(InputError, match=f"images.npy: .*{cause}"):
        read_images(tmp_path / "images.npy", (3, 4))


@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize("dtype", ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f4", "f8"])
def test_read_images_with_any_matlab_class_finds_array(tmp_path, dtype, compressed):
    images = np.abs(IMAGES).astype(dtype)
    variables = {"a": np.uint8(3), "about": {"views": 3}, "images": images, "z": 1j, "text": "words"}
    scipy.io.savemat(tmp_path / "images.mat", variables, do_compression=compressed)
    np.testing.assert_array_equal(read_images(tmp_path / "images.mat", (3, 4)), images)


@settings(max_examples=200)
@given(st.dictionaries(st.integers(120, 200), st.integers(0, 255), min_size=1, max_size=3))
def test_read_images_with_corrupt_matlab_file_returns_images_or_input_error(tmp_path_factory, damage):
    WRITERS["images.mat"](path := tmp_path_factory.getbasetemp() / "damaged.mat", IMAGES)
    path.write_bytes(bytes(damage.get(index, byte) for index, byte in enumerate(path.read_bytes())))
    with suppress(InputError):
        assert read_images(path, (3, 4)).shape == IMAGES.shape
