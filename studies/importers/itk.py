"""MetaImage (.mha, .mhd) and NRRD (.nrrd, .nhdr), read with SimpleITK."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import SimpleITK
from numpy.typing import NDArray

from idealobs.studies.errors import InputError
from idealobs.studies.file_access import FileAccess
from idealobs.studies.importers.lazy_array import HeaderGeometry, LazyArray, find_data_file
from idealobs.studies.importers.orientation import build_directions

_MAX_HEADER_BYTES = 1 << 20
_DATA_LINK_NAME = "data.raw"


@dataclass(frozen=True)
class _ImageSource:
    image_io: str
    suffix: str
    data_path: Path
    """The authorized file that holds the voxels."""
    detached_header: bytes | None
    """A header that references `_DATA_LINK_NAME`, or None if `data_path` includes the header."""

    @contextmanager
    def open_reader(self) -> Iterator[Any]:
        """Yield a reader on links in a temporary directory, so that ITK opens authorized files only."""
        with TemporaryDirectory() as directory:
            header_path = Path(directory, f"image{self.suffix}")
            if self.detached_header is None:
                header_path.symlink_to(self.data_path)
            else:
                header_path.write_bytes(self.detached_header)
                Path(directory, _DATA_LINK_NAME).symlink_to(self.data_path)
            reader = SimpleITK.ImageFileReader()
            reader.SetImageIO(self.image_io)
            reader.SetFileName(str(header_path))
            yield reader

    def load_values(self) -> NDArray[Any]:
        with self.open_reader() as reader:
            return np.asarray(SimpleITK.GetArrayFromImage(reader.Execute()))


def list_metaimage(path: Path, access: FileAccess) -> dict[str, LazyArray]:
    """List a MetaImage file. `ElementDataFile` is always the last key of the header."""
    prefix = _read_prefix(path, access)
    match = re.search(rb"(?m)^[ \t]*ElementDataFile[ \t]*=[ \t]*([^\r\n]*)", prefix)
    if match is None or b"ElementDataFile" in (header := prefix[: match.start()]):
        raise InputError("a MetaImage header must have exactly one ElementDataFile key.")
    if match[1].strip() in (b"LOCAL", b"Local", b"local"):
        source = _ImageSource("MetaImageIO", ".mha", access.resolve_path(path), None)
    else:
        detached_header = header + f"ElementDataFile = {_DATA_LINK_NAME}\n".encode()
        source = _ImageSource("MetaImageIO", ".mhd", _find_data(path, match[1], access), detached_header)
    return _list_image(
        path,
        source,
        has_spacing=bool(re.search(rb"Element(Spacing|Size)\s*=", header)),
        has_origin=bool(re.search(rb"(?m)^\s*(Offset|Origin|Position)\s*=", header)),
    )


def list_nrrd(path: Path, access: FileAccess) -> dict[str, LazyArray]:
    """List an NRRD file. The header ends at the first empty line."""
    lines = _read_prefix(path, access).splitlines()
    lines = lines[: lines.index(b"")] if b"" in lines else lines
    header = b"\n".join(lines)
    if len(header) > _MAX_HEADER_BYTES // 2:
        raise InputError(f"the NRRD header is longer than {_MAX_HEADER_BYTES // 2:,} bytes.")
    data_file_pattern = re.compile(rb"(?im)^data ?file: (.*)$")
    if match := data_file_pattern.search(header):
        detached_header = data_file_pattern.sub(f"data file: {_DATA_LINK_NAME}".encode(), header) + b"\n"
        source = _ImageSource("NrrdImageIO", ".nhdr", _find_data(path, match[1], access), detached_header)
    else:
        source = _ImageSource("NrrdImageIO", ".nrrd", access.resolve_path(path), None)
    return _list_image(
        path,
        source,
        has_spacing=bool(re.search(rb"(?im)^(space ?directions|spacings):", header)),
        has_origin=bool(re.search(rb"(?im)^space ?origin:", header)),
    )


def _read_prefix(path: Path, access: FileAccess) -> bytes:
    with access.resolve_path(path).open("rb") as stream:
        return stream.read(_MAX_HEADER_BYTES)


def _find_data(path: Path, value: bytes, access: FileAccess) -> Path:
    name = value.decode(errors="replace").strip()
    if re.match(r"LIST\b|.*%\d*d", name):
        raise InputError(f"the data is split into several files ({name!r:.60}); save it as one file.")
    return find_data_file(path, name, access)


def _list_image(
    path: Path, source: _ImageSource, *, has_spacing: bool, has_origin: bool
) -> dict[str, LazyArray]:
    with source.open_reader() as reader:
        reader.ReadImageInformation()
    if (component_count := reader.GetNumberOfComponents()) != 1:
        raise InputError(f"each voxel has {component_count} components; save one scalar volume.")
    geometry = HeaderGeometry()
    if (dimension := reader.GetDimension()) >= 3:
        lps_to_ras = build_directions("LPS")
        geometry = HeaderGeometry(
            reader.GetSpacing()[:3] if has_spacing else None,
            lps_to_ras @ np.reshape(reader.GetDirection(), (dimension, dimension))[:3, :3],
            lps_to_ras @ np.array(reader.GetOrigin()[:3]) if has_origin else None,
        )
    return {path.stem: LazyArray(path, reader.GetSize()[::-1], source.load_values, geometry)}
