"""Reader selection by file suffix. Readers are imported lazily, since their libraries are slow to load."""

import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from pkgutil import resolve_name
from typing import NamedTuple

from idealobs.studies.file_access import FileAccess
from idealobs.studies.importers.lazy_array import FileError, LazyArray, translate_read_errors

Reader = Callable[[Path, FileAccess], dict[str, LazyArray]]


class FileFormat(NamedTuple):
    name: str
    suffix_pattern: str
    reader: str = ""
    """The reader as module:function, or empty if the format is recognized only to name it in an error."""
    hint: str = "convert it to NIfTI, Interfile or NumPy"


_FORMATS = (
    FileFormat("NumPy", "npy", "numpy_files:list_npy"),
    FileFormat("NumPy", "npz", "numpy_files:list_npz"),
    FileFormat("HDF5", "h5|hdf5|hdf", "hdf5:list_hdf5"),
    FileFormat("MATLAB", "mat", "matlab:list_matlab"),
    FileFormat("NIfTI", r"nii(\.gz)?", "nifti:list_nifti"),
    FileFormat("Analyze or NIfTI", r"img(\.gz)?|hdr\.gz", "nifti:list_nifti_pair"),
    FileFormat("Interfile, Analyze or NIfTI", "hdr", "formats:list_hdr"),
    FileFormat("Interfile", r"hs|hv|ahv|h\d\d|hct|intf", "interfile:list_interfile"),
    FileFormat("MetaImage", "mha|mhd", "itk:list_metaimage"),
    FileFormat("NRRD", "nrrd|nhdr", "itk:list_nrrd"),
    FileFormat("DICOM", "dcm|dicom|ima", "dicom:list_dicom"),
    FileFormat("SIMIND data", r"[ab](?P<number>\d\d)", hint="name its .h{number} header, not {suffix}"),
    FileFormat("SIMIND data", "ict", hint="name its .hct header, not {suffix}"),
    FileFormat("STIR data", "(?P<letter>[sv])", hint="name its .h{letter} header, not {suffix}"),
    FileFormat("Interfile data", "i33", hint="name its .h33 header, not {suffix}"),
    FileFormat("GATE projection data", "sin", hint="name its .hdr header, not {suffix}"),
    FileFormat("MetaImage data", "zraw", hint="name its .mhd header, not {suffix}"),
    FileFormat(
        "headerless raw data",
        "bin|raw|dat",
        hint="name its header, or, for a phantom, use the suffix .raw and set shape and voxel_mm",
    ),
    FileFormat("ROOT", "root", hint="bin its events into projections and save them as Interfile or NumPy"),
    FileFormat("TIFF", "tiff?"),
    FileFormat("PNG", "png"),
    FileFormat("JPEG", "jpe?g"),
    FileFormat("MINC", "mnc"),
    FileFormat("FreeSurfer MGH", "mg[hz]"),
    FileFormat("VTK", "vt[ki]"),
    FileFormat("GIPL", "gipl"),
    FileFormat("Python pickle", "pkl|pickle", hint="save the arrays with numpy.savez"),
    FileFormat("a compressed archive", "zip|tar|tgz|gz|bz2|xz|7z", hint="extract it"),
)
_SUFFIX_REGEXES = {pattern: re.compile(rf"(?i)\.({pattern})$") for _, pattern, *_ in _FORMATS}
_OPTIONAL_MODULES = ("SimpleITK", "pydicom")
_BINARY_HEADER_SIZES = (348, 540)
"""The `sizeof_hdr` field that starts an Analyze or NIfTI-1 header, and a NIfTI-2 header."""


def get_reader(name: str) -> FileFormat | None:
    """Return the format that a file name's suffix indicates, or None if the suffix is unknown."""
    for file_format in _FORMATS:
        if match := _SUFFIX_REGEXES[file_format.suffix_pattern].search(name):
            return file_format._replace(hint=file_format.hint.format(suffix=match[0], **match.groupdict()))
    return None


def is_supported_file(name: str) -> bool:
    """Return whether a reader exists for the file name's suffix."""
    return (file_format := get_reader(name)) is not None and bool(file_format.reader)


def is_header_file(name: str) -> bool:
    """Return whether the name is a supported file other than the data half of a .hdr/.img pair."""
    return is_supported_file(name) and not name.lower().endswith((".img", ".img.gz"))


def list_arrays(path: Path, access: FileAccess) -> dict[str, LazyArray]:
    """Return a file's non-empty numeric arrays by name, without loading their values."""
    if (file_format := get_reader(path.name)) is None:
        raise FileError(
            path,
            f"unknown format {path.suffix!r}; use .npy, .npz, .h5, .mat, .nii, .nii.gz, .mha, .mhd, .nrrd, "
            ".dcm, or an Analyze or Interfile header (.hdr, .hs, .hv, .h00, .h33).",
        )
    if not file_format.reader:
        raise FileError(
            path, f"the file is {file_format.name}, which cannot be read directly; {file_format.hint}."
        )
    try:
        reader: Reader = resolve_name(f"{__package__}.{file_format.reader}")
    except ModuleNotFoundError as error:
        if error.name not in _OPTIONAL_MODULES:
            raise
        raise FileError(
            path,
            f"reading {file_format.name} requires {error.name}; install idealobs with the formats extra, "
            "as in pip install '.[formats]'.",
        ) from None
    with translate_read_errors(path, file_format.name):
        arrays = reader(path, access)
    return {
        name: replace(array, format_name=file_format.name) for name, array in arrays.items() if array.size
    }


def list_hdr(path: Path, access: FileAccess) -> dict[str, LazyArray]:
    """List a .hdr file, which is either a binary Analyze or NIfTI header or an Interfile text header."""
    with access.resolve_path(path).open("rb") as stream:
        prefix = stream.read(4)
    is_binary = any(
        prefix in (size.to_bytes(4, "little"), size.to_bytes(4, "big")) for size in _BINARY_HEADER_SIZES
    )
    reader_name = "nifti:list_nifti_pair" if is_binary else "interfile:list_interfile"
    reader: Reader = resolve_name(f"{__package__}.{reader_name}")
    return reader(path, access)


def select_array(path: Path, access: FileAccess, name: str) -> LazyArray:
    """Return a file's only array or, if it has several, the one called `name`."""
    arrays = list_arrays(path, access)
    if len(arrays) == 1:
        return next(iter(arrays.values()))
    if name not in arrays:
        names = ", ".join(arrays) or "no numbers"
        raise FileError(path, f"the file holds {names:.200}; save one array, or name one of them {name!r}.")
    return arrays[name]
