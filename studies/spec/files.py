"""Lookup and parsing of study files."""

import re
import tomllib
from pathlib import Path
from typing import Any

from idealobs.studies.errors import InputError, StudyError, ValidationIssue
from idealobs.studies.models.registry import load_plugins
from idealobs.studies.spec.section import format_suggestion
from idealobs.studies.text_files import read_text_file


def list_presets(kind: str | None = None) -> dict[str, Path]:
    """Return the paths of the presets by name: those of the model `kind`, or of every registered model."""
    plugins = [plugin for name, plugin in load_plugins().items() if kind in (None, name)]
    directories = [plugin.preset_directory for plugin in plugins if plugin.preset_directory]
    return dict(sorted((path.stem, path) for directory in directories for path in directory.glob("*.toml")))


def read_study_file(source: str | Path) -> tuple[Path, str]:
    """Return the path and text of `source`, a study file or a preset name."""
    path = Path(source) if Path(source).is_file() else list_presets().get(str(source), Path(source))
    try:
        return path, read_text_file(path)
    except FileNotFoundError:
        hint = format_suggestion(path.stem, list(list_presets()))
        raise InputError(f"{source}: no such file. If you meant a preset, {hint}") from None
    except OSError as error:
        raise InputError(f"{source}: {error.strerror}; name a study file or a preset.") from None


def read_toml(text: str) -> dict[str, Any]:
    """Parse `text`. A syntax error raises a `StudyError` that quotes the line."""
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        # The line is ASCII-escaped so that typographic quotes and no-break spaces are visible.
        line_match = re.search(r"at line (\d+)", str(error))
        lines = text.split("\n")
        excerpt = f" in {lines[int(line_match[1]) - 1].strip()!a:.120}" if line_match else ""
        raise StudyError([ValidationIssue((), f"this is not valid TOML: {error}{excerpt}.")]) from None
