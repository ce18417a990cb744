"""Form fields. Each stores its raw input and converts it to a study-file value."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from typing import Any, ClassVar, NamedTuple

from idealobs.studies.errors import InputError, KeyPath, ValidationIssue

_id_counter = count()
_NUMBER_WITH_SEPARATOR = re.compile(r"[-+]?[\d.]*(?:[,\s][\d.]+)+(?:[eE][-+]?\d+)?")
_DIGIT_GROUP_AFTER_SPACE = re.compile(r"(?<![\d.])\d+(,?\s+0\d\d|[\u00a0\u2009\u202f]\d{3})(?!\d)")


def _generate_id() -> str:
    return f"field{next(_id_counter)}"


class Caption(NamedTuple):
    label: str
    help: str = ""
    unit: str = ""
    limits: str = ""


@dataclass
class Field:
    """The form state of one study-file key."""

    macro: ClassVar[str]
    """The field type, which selects a `render_*` macro in form.html."""

    caption: Caption
    id: str = field(default_factory=_generate_id, kw_only=True)
    collapsed: bool = field(default=False, kw_only=True)
    error: str = field(default="", kw_only=True)

    def get_value(self) -> Any:
        """Return the study-file value, or None to omit the key."""
        raise NotImplementedError

    def find_issues(self, key: KeyPath) -> Iterator[ValidationIssue]:
        """Yield the errors in the input of this field, at `key`, that `get_value` cannot represent."""
        return iter(())

    def prefill_value(self, value: Any) -> None:
        """Copy the parts of the study-file `value` for which this field has no input."""

    def iterate_children(self) -> Iterator[tuple[KeyPath, "Field"]]:
        """Yield each direct child with its key path relative to this field."""
        return iter(())

    def walk_tree(self, key: KeyPath = ()) -> Iterator[tuple[KeyPath, "Field"]]:
        yield key, self
        for step, part in self.iterate_children():
            yield from part.walk_tree(key + step)

    @property
    def has_errors(self) -> bool:
        return any(part.error for _, part in self.walk_tree())


@dataclass
class HiddenField(Field):
    """A value that the form preserves and does not let the user edit."""

    macro = "hidden"
    value: Any

    def get_value(self) -> Any:
        return self.value


@dataclass
class TextField(Field):
    """A text input, or a select element if `options` is not empty."""

    macro = "text"
    text: str
    parse: Callable[[str], Any] = str
    default: str = ""
    options: tuple[str, ...] = ()
    multiline: bool = False
    input_id: str = field(default_factory=_generate_id, kw_only=True)

    def get_value(self) -> Any:
        text = self.text.strip()
        with suppress(InputError):  # Reported by `find_issues`.
            return self.parse(text) if text else None
        return text

    def find_issues(self, key: KeyPath) -> Iterator[ValidationIssue]:
        try:
            self.parse(self.text.strip())
        except InputError as error:
            yield ValidationIssue(key, str(error))

    def prefill_value(self, value: Any) -> None:
        if value is not None and not self.text.strip():
            self.replace_text(
                format_input(value[0] if isinstance(value, list) and len(value) == 1 else value)
            )
            self.collapsed = False

    def replace_text(self, text: str) -> None:
        self.text = text
        self.input_id = _generate_id()  # A new id makes the browser replace the input.

    def set_input(self, value: str) -> None:
        self.text = value


@dataclass
class FileField(TextField):
    macro = "file"


@dataclass
class CheckboxGroup(Field):
    """A subset of `options`."""

    macro = "checkboxes"
    checked: list[str]
    options: tuple[str, ...]
    optional: bool

    def get_value(self) -> Any:
        return None if self.optional and not self.checked else self.checked

    def set_input(self, option: str, value: bool) -> None:
        self.checked = [other for other in self.checked if other != option] + [option] * value


@dataclass
class ChoiceCheckboxes(CheckboxGroup):
    """A key of the signal: one checked option is its known value, and several are its choices."""

    def get_value(self) -> Any:
        return {"choices": self.checked} if len(self.checked) != 1 else self.checked[0]


@dataclass
class Table(Field):
    macro = "table"
    fields: dict[str, Field]
    optional: bool = False
    enabled: bool = True

    def get_value(self) -> dict[str, Any] | None:
        values = {key: part.get_value() for key, part in self.fields.items()}
        return {key: value for key, value in values.items() if value is not None} if self.enabled else None

    def iterate_children(self) -> Iterator[tuple[KeyPath, Field]]:
        return (((key,), part) for key, part in self.fields.items() if self.enabled)

    def prefill_value(self, value: Mapping[str, Any]) -> None:
        for key, child_value in value.items():
            self.fields[key].prefill_value(child_value)

    def set_input(self, value: bool) -> None:
        self.enabled = value


@dataclass
class UnionField(Field):
    """A key with several variants, such as Poisson or Gaussian noise."""

    macro = "union"
    variants: dict[str, Field]
    selected: str

    def get_value(self) -> Any:
        return self.variants[self.selected].get_value()

    def iterate_children(self) -> Iterator[tuple[KeyPath, Field]]:
        yield (), self.variants[self.selected]

    def set_input(self, value: str) -> None:
        self.selected = value if value in self.variants else self.selected


@dataclass
class Rows(Field):
    """A list of tables."""

    macro = "rows"
    rows: list[Field]
    create_row: Callable[[Any], Field]

    def get_value(self) -> Any:
        return [row.get_value() for row in self.rows]

    def iterate_children(self) -> Iterator[tuple[KeyPath, Field]]:
        return (((index,), row) for index, row in enumerate(self.rows))

    def add_row(self) -> None:
        """Append a copy of the last row, with a unique name."""
        values = [value for value in self.get_value() if isinstance(value, dict)] or [{}]
        used_names = {value.get("name") for value in values}
        names = (f"{self.caption.label.removesuffix('s')} {number}" for number in count(len(self.rows) + 1))
        self.rows.append(
            self.create_row(values[-1] | {"name": next(n for n in names if n not in used_names)})
        )

    def remove_row(self, row: str) -> None:
        self.rows = [other for other in self.rows if other.id != row]


@dataclass
class NamedRows(Field):
    """A table whose keys the user chooses."""

    macro = "named_rows"
    rows: list[tuple[TextField, Field]]
    create_row: Callable[[Any], Field]

    def get_value(self) -> dict[str, Any] | None:
        values: dict[str, Any] = {}
        for name, row in self.rows:
            key, value = name.text.strip(), row.get_value()
            while key in values:  # Keeps a duplicate row in a downloaded draft.
                key += " (duplicate)"
            values[key] = "" if value is None else value
        return values or None

    def prefill_value(self, value: Mapping[str, Any]) -> None:
        for name, row_value in value.items():
            if name not in self._get_rows_by_name():
                self.add_row(name)
            self._get_rows_by_name()[name].prefill_value(row_value)
            self.collapsed = False

    def _get_rows_by_name(self) -> dict[str, Field]:
        return {name.text.strip(): row for name, row in self.rows}

    def find_issues(self, key: KeyPath) -> Iterator[ValidationIssue]:
        """Yield an issue for missing or duplicate names, or else for each empty value."""
        names = [name.get_value() for name, _ in self.rows]
        if None in names or len(set(names)) < len(names):
            yield ValidationIssue(key, "give each row a name of its own, or remove it.")
        else:
            empty = [name for name, value in (self.get_value() or {}).items() if value == ""]
            yield from (ValidationIssue((*key, name), "fill this in, or remove the row.") for name in empty)

    def iterate_children(self) -> Iterator[tuple[KeyPath, Field]]:
        for name, row in self.rows:
            yield (name.text.strip(),), name
            yield (name.text.strip(),), row

    def add_row(self, name: str = "", value: Any = None) -> None:
        self.rows.append((TextField(Caption("Name"), name), self.create_row(value)))

    def remove_row(self, row: str) -> None:
        self.rows = [(name, other) for name, other in self.rows if other.id != row]


def parse_scalar(text: str) -> Any:
    """Parse `text` as an int, float or bool. Other text is returned unchanged, for the spec to reject.

    Raises `InputError` for a number with a decimal comma or a thousands separator.
    """
    if _NUMBER_WITH_SEPARATOR.fullmatch(text):
        raise InputError(
            f"cannot read {text!r:.60}; type a decimal point and no thousands separator, as in 7.5 or 12500."
        )
    for number in (int, float):
        with suppress(ValueError):
            return number(text)
    return {"true": True, "false": False}.get(text, text)


def parse_list(text: str) -> list[Any]:
    """Parse values separated by commas or spaces, or a JSON list.

    Raises `InputError` if a separator could also be a decimal or thousands separator.
    """
    with suppress(ValueError, RecursionError):
        if text.startswith("["):
            return list(json.loads(text))
    text = text.strip("[]")
    for token in text.split():
        if _has_ambiguous_comma(token := token.strip(",")):
            raise InputError(
                f"the comma in {token!r:.60} is ambiguous; put a space after a comma that separates values, "
                "and write numbers like 12500 or 7.5."
            )
    if match := _DIGIT_GROUP_AFTER_SPACE.search(text):
        raise InputError(f"{match[0]!r:.60} is ambiguous; write numbers without thousands separators.")
    return [parse_scalar(word) for word in text.replace(",", " ").split()]


def _has_ambiguous_comma(token: str) -> bool:
    """Whether a comma in `token` could be part of a number: true for 7,5 and 1,000,000, false for 1,2,3."""
    parts = token.split(",")
    if not re.search(r"\d,\d", token) or all("." in part for part in parts):
        return False
    return len(parts) == 2 or re.search(r"\d,\d{3}(?!\d)", token) is not None


def parse_scalar_or_list(text: str) -> Any:
    return parse_list(text) if set(text) & set("[, ") else parse_scalar(text)


def format_input(value: Any) -> str:
    """Format `value` as input text; the inverse of `parse_scalar_or_list`."""
    if isinstance(value, list) and len(value) > 1 and not isinstance(value[0], list):
        return ", ".join(map(format_input, value))
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e15:
        return str(int(value))
    return "" if value is None else value if isinstance(value, str) else json.dumps(value, default=str)
