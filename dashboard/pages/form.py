"""The form of a whole study file: its settings, validation and error messages."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from idealobs.dashboard.pages import fields
from idealobs.dashboard.pages.form_builder import build_root_table
from idealobs.studies.errors import KeyPath, StudyError, ValidationIssue
from idealobs.studies.spec.study import Study
from idealobs.studies.spec.sweep import SWEEPABLE_TABLES

_FORM_WORDING = {
    "this key is required.": "fill this in.",
    "this key is required;": "fill this in;",
    "remove this key": "clear this field",
}
_KEY_IN_MESSAGE = re.compile(r"""(?<![\w'"./-])(?:[a-z]+(?:_[a-z]+)+(?![\w'"/-]|\.\w)|[a-z]+(?= = ))""")
"""A snake_case word, or a word before " = ", that is not quoted or part of a path."""


class Form:
    def __init__(self, settings: Mapping[str, Any]) -> None:
        """Build the fields for the study-file tables `settings`. Missing keys take their defaults."""
        self.root = build_root_table(settings)

    def get_settings(self) -> dict[str, Any]:
        """Return the study-file tables. Input that cannot be parsed is included as text."""
        return self.root.get_value() or {}

    def build_study(self, base_directory: Path = Path()) -> Study:
        """Validate the form. Raises `StudyError` with the issues of both the fields and the spec."""
        issues = [issue for key, field in self.root.walk_tree() for issue in field.find_issues(key)]
        try:
            study = Study.from_dict(self.get_settings(), base_directory)
        except StudyError as error:
            reported = [issue.key for issue in issues]
            issues += [
                issue for issue in error.issues if not any(issue.key[: len(key)] == key for key in reported)
            ]
        if issues:
            raise StudyError(issues)
        return study

    def find_field(self, field_id: str) -> Any:
        """Return the field with `field_id`, or None if it has been removed."""
        return next((field for _, field in self.root.walk_tree() if field.id == field_id), None)

    def list_file_fields(self) -> list[fields.FileField]:
        return [field for _, field in self.root.walk_tree() if isinstance(field, fields.FileField)]

    def list_sweepable_keys(self) -> list[str]:
        """Return the dotted keys to suggest for a sweep."""
        entries = [key for key, field in self.root.walk_tree() if type(field) is fields.TextField]
        keys = [key for key in entries if key[0] in SWEEPABLE_TABLES and key[-1] != "name"]
        return list(dict.fromkeys(".".join(part for part in key if isinstance(part, str)) for key in keys))

    def assign_errors(self, issues: Iterable[ValidationIssue]) -> list[str]:
        """Set each issue as the error of the deepest visible field on its key path.

        Empty fields that an issue requires are moved out of the collapsed group. Returns one line for each
        issue, prefixed with the labels of its field.
        """
        fields_by_key: dict[KeyPath, fields.Field] = {}
        for key, field in self.root.walk_tree():
            field.error = ""
            if not isinstance(field, fields.HiddenField):
                fields_by_key[key] = field
        lines = []
        for key, message in issues:
            depth = max(depth for depth in range(len(key) + 1) if key[:depth] in fields_by_key)
            field, subkeys = (
                fields_by_key[key[:depth]],
                [part for part in key[depth:] if isinstance(part, str)],
            )
            text = str(ValidationIssue(tuple(subkeys), _reword_message(message, key, fields_by_key)))
            field.error = f"{field.error} {text}".strip()
            if field.get_value() is None:
                _expand_path(key[:depth], fields_by_key)
            label = self._format_label(key[:depth])
            lines.append(f"{label}: {text}" if label else text)
        return lines

    def _format_label(self, key: KeyPath) -> str:
        """Return the labels along `key`, such as "System 2, Width"."""
        fields_by_key = dict(reversed(list(self.root.walk_tree())))  # A union precedes its variant.
        labels: list[str] = []
        for depth, part in enumerate(key, start=1):
            if isinstance(part, int):
                labels[-1] = f"{labels[-1].removesuffix('s')} {part + 1}"
            elif isinstance(fields_by_key[key[: depth - 1]], fields.NamedRows):
                labels.append(part)
            else:
                labels.append(fields_by_key[key[:depth]].caption.label)
        return ", ".join(labels)


def _reword_message(message: str, key: KeyPath, fields_by_key: Mapping[KeyPath, fields.Field]) -> str:
    """Replace the keys in `message` that are siblings or children of `key` with their labels."""

    def replace_key(match: re.Match[str]) -> str:
        for path in ((*key, match[0]), (*key[:-1], match[0])):
            if (field := fields_by_key.get(path)) and field.caption.label not in ("Value", "Values"):
                if field.get_value() is None:
                    _expand_path(path, fields_by_key)
                return f"“{field.caption.label}”"
        return match[0]

    for file_wording, form_wording in _FORM_WORDING.items():
        message = message.replace(file_wording, form_wording)
    return _KEY_IN_MESSAGE.sub(replace_key, message)


def _expand_path(key: KeyPath, fields_by_key: Mapping[KeyPath, fields.Field]) -> None:
    for depth in range(len(key) + 1):
        fields_by_key[key[:depth]].collapsed = False
