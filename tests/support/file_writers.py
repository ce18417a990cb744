"""Test files in external formats, written without the product's code."""

import h5py
import nibabel
import numpy as np
import pandas as pd
import scipy.io

DATABASE_FORMATS = ["npz", "hdf5", "matlab5", "matlab73", "csv of interfile", "excel of npy"]
VOLUME_FORMATS = ["nifti", "interfile", "raw"]
AFFINE_SUFFIXES = [".nii", ".nii.gz", ".hdr", ".mha", ".mhd", ".nrrd", ".nhdr"]

_NUMBER_FORMATS = {"f": "float", "i": "signed integer", "u": "unsigned integer"}
_RAS_VECTORS = {
    "R": (1, 0, 0),
    "L": (-1, 0, 0),
    "A": (0, 1, 0),
    "P": (0, -1, 0),
    "S": (0, 0, 1),
    "I": (0, 0, -1),
}


def write_interfile(path, values, keys=None, offset=0):
    """`values` has shape (frames, rows, columns). A key whose value is None is omitted."""
    data = path.with_suffix(".dat")
    data.write_bytes(bytes(offset) + values.tobytes())
    header = {
        "!INTERFILE": "",
        "!name of data file": data.name,
        "!data offset in bytes": offset,
        "imagedata byte order": "BIGENDIAN" if values.dtype.byteorder == ">" else "LITTLEENDIAN",
        "!number format": _NUMBER_FORMATS[values.dtype.kind],
        "!number of bytes per pixel": values.itemsize,
        "!matrix size [1]": values.shape[-1],
        "!matrix size [2]": values.shape[-2],
        "!number of projections": values.shape[0],
        **(keys or {}),
        "!END OF INTERFILE": "",
    }
    path.write_text("".join(f"{key} := {value}\n" for key, value in header.items() if value is not None))
    return path


def write_matlab73(path, arrays):
    """HDF5 behind a 512-byte banner, with every array at least 2-D and its axes reversed."""
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, values in arrays.items():
            file[name] = np.atleast_2d(values).T
            file[name].attrs["MATLAB_class"] = np.bytes_("single" if values.dtype == np.float32 else "double")
        file["note"] = np.frombuffer("some words".encode("utf-16-le"), np.uint16).reshape(5, 2)
        file["note"].attrs["MATLAB_class"] = np.bytes_("char")
        file.create_group("#refs#")
    with path.open("r+b") as stream:
        stream.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")
    return path


def write_database(directory, arrays, file_format="npz", name="database"):
    directory.mkdir(exist_ok=True)
    stem = directory / name
    if file_format == "npz":
        np.savez(path := stem.with_suffix(".npz"), **arrays)
    elif file_format == "hdf5":
        with h5py.File(path := stem.with_suffix(".h5"), "w") as file:
            for key, values in arrays.items():
                file.create_dataset(key, data=values.astype(">f8"), compression="gzip")
    elif file_format == "matlab5":
        scipy.io.savemat(
            path := stem.with_suffix(".mat"), {**arrays, "note": "some words"}, do_compression=True
        )
    elif file_format == "matlab73":
        path = write_matlab73(stem.with_suffix(".mat"), arrays)
    else:
        table = pd.DataFrame(
            {key: _write_manifest_column(stem, key, values, file_format) for key, values in arrays.items()}
        )
        path = stem.with_suffix(".csv" if file_format.startswith("csv") else ".xlsx")
        (table.to_csv if file_format.startswith("csv") else table.to_excel)(path, index=False)
    return path


def _write_manifest_column(stem, key, values, file_format):
    if values.ndim == 1:
        return values
    names = [
        f"{stem.name}_{key}_{i}" + (".npy" if file_format.endswith("npy") else ".h00")
        for i in range(len(values))
    ]
    for name, image in zip(names, values, strict=True):
        if file_format.endswith("npy"):
            np.save(stem.with_name(name), image)
        else:
            write_interfile(stem.with_name(name), image.reshape(len(image), -1, image.shape[-1]))
    return names


def make_small_database(anatomies=4, image_shape=(3, 8), seed=0):
    rng = np.random.default_rng(seed)
    heart, body = rng.uniform(1, 9, (2, anatomies, *image_shape)).astype(np.float32)
    return {"heart": heart, "body": body, "defect": heart / 4, "lv_radius": np.linspace(2, 3, anatomies)}


def make_asymmetric_phantom(shift=0):
    """Labels on axes (x, y, z) = (left, posterior, superior): 1 body, 2 lung, 3 heart and 4 defect."""
    labels = np.zeros((24, 18, 10), np.uint8)
    labels[1:22, 2:17] = 1
    labels[3:9, 5:14, 4:] = 2
    labels[13 + shift : 19 + shift, 3:9, 2:7] = 3
    labels[16 + shift : 19 + shift, 3:5, 3:6] = 4
    return labels


def write_volume(stem, values, voxel_mm, file_format, orientation="LPS", origin_mm=(0, 0, 0)):
    """Store a volume given on LPS axes so that the file's x, y and z point along `orientation`.

    `file_format` is one of `VOLUME_FORMATS` or `AFFINE_SUFFIXES`, or "analyze". For `AFFINE_SUFFIXES`,
    `origin_mm` is the LPS position of `values[0, 0, 0]`.
    Returns the path and the study keys needed to read it.
    """
    is_flipped = np.array([code in orientation for code in "RAI"])
    corner_mm = origin_mm + is_flipped * (np.array(values.shape) - 1) * voxel_mm
    axes = ["LRPASI".index(letter) // 2 for letter in orientation]
    values = np.flip(values.transpose(axes), [i for i, letter in enumerate(orientation) if letter in "RAI"])
    sizes = [voxel_mm[axis] for axis in axes]
    directions = np.transpose([_RAS_VECTORS[letter] for letter in orientation])
    affine = nibabel.affines.from_matvec(directions * np.array(sizes, float))
    if file_format == "nifti":
        nibabel.save(nibabel.Nifti1Image(values, affine), path := stem.with_suffix(".nii.gz"))
        return path, {}
    if file_format == "analyze":
        nibabel.save(nibabel.AnalyzeImage(values, affine), path := stem.with_suffix(".hdr"))
        return path, {"orientation": orientation}
    if file_format in (".nii", ".nii.gz", ".hdr"):
        affine[:3, 3] = corner_mm * (-1, -1, 1)
        nibabel.save(nibabel.Nifti1Image(values, affine), path := stem.with_suffix(file_format))
        return path, {}
    if file_format in AFFINE_SUFFIXES:
        import SimpleITK

        image = SimpleITK.GetImageFromArray(np.ascontiguousarray(values.T))
        image.SetSpacing([float(size) for size in sizes])
        image.SetOrigin(corner_mm.astype(float).tolist())
        image.SetDirection((np.diag([-1.0, -1, 1]) @ directions).ravel().tolist())
        SimpleITK.WriteImage(
            image, path := stem.with_suffix(file_format), useCompression=file_format in (".mhd", ".nrrd")
        )
        return path, {}
    if file_format == "interfile":
        keys = {f"scaling factor (mm/pixel) [{i + 1}]": size for i, size in enumerate(sizes)}
        keys |= {"!matrix size [3]": values.shape[2], "!number of projections": None}
        return write_interfile(stem.with_suffix(".hv"), values.T, keys), {"orientation": orientation}
    (path := stem.with_suffix(".bin")).write_bytes(values.astype("<f4").tobytes(order="F"))
    return path, {"orientation": orientation, "shape": values.shape, "voxel_mm": sizes}
