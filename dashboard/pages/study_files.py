"""Selection of study files and data files among the files of one upload."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from idealobs.dashboard.pages.fields import FileField
from idealobs.dashboard.pages.uploads import Uploads
from idealobs.studies.errors import InputError, StudyError, attach_error_source
from idealobs.studies.importers.formats import is_header_file
from idealobs.studies.importers.manifest import is_manifest
from idealobs.studies.models.registry import list_model_kinds
from idealobs.studies.spec.files import read_study_file, read_toml
from idealobs.studies.spec.study import Study

_MAX_STUDY_FILE_BYTES = 1 << 20


def select_data_files(names: Sequence[str], uploads: Uploads) -> list[str]:
    """Return the manifests among the uploads `names`, or else the headers, or else all visible files."""
    visible = _omit_hidden_files(names)
    manifests = [name for name in visible if is_manifest(uploads.get_path(name))]
    return manifests or [name for name in visible if is_header_file(name)] or visible


def select_study_file(names: Sequence[str]) -> str:
    """Return the only TOML file at the shallowest directory level of `names` that has any."""
    candidates = [name for name in _omit_hidden_files(names) if name.lower().endswith(".toml")]
    depth = min((name.count("/") for name in candidates), default=0)
    candidates = [name for name in candidates if name.count("/") == depth]
    if len(candidates) != 1:
        raise InputError(
            f"Choose one study file that ends in .toml, with its data files; found {len(candidates)}."
        )
    return candidates[0]


def read_settings(path: Path) -> dict[str, Any]:
    """Return the tables of the study file at `path`, as written if any value is invalid."""
    if path.stat().st_size > _MAX_STUDY_FILE_BYTES:
        raise InputError(f"{path.name}: this is too large to be a study file; choose the .toml file itself.")
    with attach_error_source(path.name):
        settings = read_toml(read_study_file(path)[1])
        try:
            return Study.from_stored_dict(settings, path.parent).to_dict()
        except StudyError:
            match settings:
                case {"background": {"kind": kind}} if kind in list_model_kinds():
                    return settings
            raise  # The kind determines the form's fields.


def locate_data_files(
    fields: Sequence[FileField], base_directory: Path, names: Sequence[str], uploads: Uploads
) -> None:
    """Resolve each field's path against `base_directory`, and make it relative to the upload directory.

    A browser omits the directories of individually selected files. A path that was not uploaded therefore
    maps to the upload in `names` with its file name, if no other path or upload has that file name.
    """
    paths = {
        field.id: uploads.strip_directory(str(base_directory / Path(field.text).expanduser()))
        for field in fields
        if field.text
    }
    name_counts = Counter(Path(path).name for path in set(paths.values()))
    for field in fields:
        if path := paths.get(field.id):
            matches = [name for name in names if PurePosixPath(name).name == Path(path).name]
            is_unique = len(matches) == 1 and name_counts[Path(path).name] == 1
            field.replace_text(matches[0] if is_unique else path)


def _omit_hidden_files(names: Sequence[str]) -> list[str]:
    return [name for name in names if not PurePosixPath(name).name.startswith(".")]
