"""NIfTI-1 and NIfTI-2, as one file or as a .hdr/.img pair, and Analyze 7.5."""

import gzip
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from nibabel.arrayproxy import ArrayProxy
from nibabel.nifti1 import Nifti1PairHeader
from nibabel.nifti2 import Nifti2PairHeader
from numpy.typing import NDArray

from idealobs.studies.errors import InputError
from idealobs.studies.file_access import FileAccess
from idealobs.studies.importers.lazy_array import HeaderGeometry, LazyArray, find_data_file

_MM_PER_UNIT = {"meter": 1000.0, "mm": 1.0, "micron": 0.001, "unknown": 1.0}
_MAX_HEADER_BYTES = 540


def list_nifti(path: Path, access: FileAccess) -> dict[str, LazyArray]:
    """List a single-file NIfTI image."""
    real_path = access.resolve_path(path)
    is_compressed = _has_gzip_suffix(path) or _has_gzip_suffix(real_path)
    header = _read_header(real_path, is_compressed, (nibabel.Nifti1Header, nibabel.Nifti2Header))
    return _list_image(path, header, real_path, is_compressed)


def list_nifti_pair(path: Path, access: FileAccess) -> dict[str, LazyArray]:
    """List a two-file NIfTI or Analyze image, given the path of either file."""
    access.resolve_path(path)
    header_name, data_name = (_find_pair_member(path, suffix) for suffix in (".hdr", ".img"))
    try:
        header_path = find_data_file(path, header_name.name, access)
    except InputError:
        raise InputError(
            f"Analyze or NIfTI data needs its header {header_name.name}; "
            "for a headerless phantom, use the suffix .raw and set shape and voxel_mm."
        ) from None
    header_classes = (Nifti1PairHeader, Nifti2PairHeader, nibabel.Spm2AnalyzeHeader)
    header = _read_header(header_path, _has_gzip_suffix(header_name), header_classes)
    data_path = find_data_file(path, data_name.name, access)
    return _list_image(path, header, data_path, _has_gzip_suffix(data_name))


def write_nifti(path: Path, values: NDArray[Any], voxel_mm: Sequence[float]) -> None:
    """Write a volume whose axes, like `voxel_mm`, are ordered (superior, posterior, left)."""
    z_mm, y_mm, x_mm = voxel_mm
    nibabel.save(nibabel.Nifti1Image(values.T, np.diag([-x_mm, -y_mm, z_mm, 1.0])), path)


def _has_gzip_suffix(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def _find_pair_member(path: Path, suffix: str) -> Path:
    stem = re.sub(r"(?i)\.(hdr|img)(\.gz)?$", "", path.name)
    candidates = [path.with_name(stem + ending) for ending in (suffix, suffix.upper(), f"{suffix}.gz")]
    return path if path in candidates else next(filter(Path.exists, candidates), candidates[0])


def _open_stream(real_path: Path, is_compressed: bool) -> Any:
    # nibabel.load infers the format from the name, which the target of a symbolic link need not keep,
    # and opens sidecar files that FileAccess has not authorized.
    return gzip.open(real_path) if is_compressed else real_path.open("rb")


def _read_header(real_path: Path, is_compressed: bool, header_classes: Sequence[Any]) -> Any:
    with _open_stream(real_path, is_compressed) as stream:
        block = stream.read(_MAX_HEADER_BYTES)
    for header_class in header_classes:
        if header_class.may_contain_header(block):
            return header_class(block[: header_class.sizeof_hdr])
    raise ValueError("no binary header found")


def _list_image(path: Path, header: Any, data_path: Path, is_compressed: bool) -> dict[str, LazyArray]:
    def load_values() -> NDArray[Any]:
        with _open_stream(data_path, is_compressed) as stream:
            return np.asarray(ArrayProxy(stream, header, mmap=False)).T

    slope, _ = header.get_slope_inter()
    step = abs(slope) if slope not in (None, 1) and header.get_data_dtype().kind in "iu" else 0.0
    shape = header.get_data_shape()[::-1]
    return {path.stem: LazyArray(path, shape, load_values, _get_geometry(header), quantization_step=step)}


def _get_geometry(header: Any) -> HeaderGeometry:
    is_nifti = isinstance(header, nibabel.Nifti1Header)
    affine = header.get_best_affine()[:3]
    mm_per_unit = _MM_PER_UNIT[header.get_xyzt_units()[0]] if is_nifti else 1.0
    spacings = np.linalg.norm(affine[:, :3], axis=0)
    voxel_mm = tuple((spacings * mm_per_unit).tolist())
    if not is_nifti:
        return HeaderGeometry(voxel_mm, orientation_error="an Analyze header has no reliable orientation")
    if not (header["sform_code"] or header["qform_code"]) or not spacings.all():
        return HeaderGeometry(voxel_mm, orientation_error="the NIfTI header has no valid sform or qform")
    return HeaderGeometry(voxel_mm, affine[:, :3] / spacings, affine[:, 3] * mm_per_unit)
