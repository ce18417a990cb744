"""The base class of study-file tables, and the definition of their keys."""

import re
from collections.abc import Iterator, Mapping
from difflib import SequenceMatcher, get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    ModelWrapValidatorHandler,
    PlainSerializer,
    SerializationInfo,
    ValidationError,
    ValidationInfo,
    model_validator,
)

from idealobs.studies.errors import FieldError
from idealobs.studies.spec.validation_errors import combine_errors

_MIN_WORD_SIMILARITY = 0.75
_UNIT_SUFFIX = re.compile(r"_(per_cm|cpm_per_uci|mm|cm|deg|mbq|kev|percent)$")


def define_setting(
    default: Any,
    help: str,
    *,
    unit: str = "",
    role: Literal["design", "dose"] | None = None,
    fingerprint_default: bool = True,
    inherits: bool = False,
    **bounds: Any,
) -> Any:
    """Define one study-file key as a pydantic field.

    Parameters
    ----------
    default
        The default value; `...` makes the key required.
    help, unit
        Shown by the form and the reference page.
    role
        "design" if values of the key are ranked against each other, "dose" if it scales the counts.
        Nested keys, and redefinitions in a subclass, inherit it. Any other swept key is a condition.
    fingerprint_default
        False omits the key from fingerprints and cache keys while it has its default. Use it for a key
        added after a release, whose default must reproduce the earlier scores and never change.
    inherits
        True for a table whose omitted keys come from another table, so that the form fills in no default.
    **bounds
        Constraints of `pydantic.Field`, such as `ge`.
    """
    metadata: dict[str, Any] = {
        "unit": unit,
        "role": role,
        "omit_default": not fingerprint_default,
        "inherits": inherits,
    }
    return Field(default, description=help, json_schema_extra=metadata, **bounds)


def define_bounded_setting(default: Any, help: str, valid_range: tuple[float, float], **options: Any) -> Any:
    """Define a numeric key whose error names `valid_range`, a closed interval. See `define_setting`."""
    low, high = valid_range

    def check_range(value: float | None) -> float | None:
        if value is not None and not low <= value <= high:
            raise FieldError(f"the model is valid from {low:g} to {high:g}, not at {value:g}.")
        return value

    field = define_setting(default, help, ge=low, le=high, **options)
    field.metadata.insert(0, AfterValidator(check_range))  # It runs before the bounds, which the form reads.
    return field


def get_setting_metadata(section: "Section", key: str, name: str) -> Any:
    """Return the metadata `name` ("unit" or "role") of the dotted `key` below `section`, or None.

    The innermost definition applies: the mean of a distribution has the unit of the key that holds it.
    """
    value: Any = section
    metadata = None
    for part in key.split("."):
        if isinstance(value, list | tuple) and value:
            value = value[0]
        if not isinstance(value, Section) or part not in type(value).model_fields:
            break
        metadata = _get_field_metadata(type(value), part, name) or metadata
        value = getattr(value, part)
    return metadata


def _get_field_metadata(section_class: type[BaseModel], key: str, name: str) -> Any:
    """Return the first value of the metadata `name` that `section_class` or a base class gives `key`."""
    for base in section_class.__mro__:
        if issubclass(base, Section) and key in base.model_fields:
            metadata = base.model_fields[key].json_schema_extra
            if isinstance(metadata, dict) and metadata.get(name):
                return metadata[name]
    return None


def remove_unit_suffix(key: str) -> str:
    return _UNIT_SUFFIX.sub("", key)


def format_suggestion(name: str, known_names: list[str]) -> str:
    """Return a hint with the one of `known_names` that `name` misspells, or else the whole list."""
    candidates = {known.lower(): known for known in known_names if _is_misspelling(name, known)}
    close = get_close_matches(name.strip().lower(), candidates, n=1, cutoff=0)
    return f"did you mean {candidates[close[0]]!r}?" if close else f"choose from {', '.join(known_names)}."


def _is_misspelling(name: str, known_name: str) -> bool:
    """Compare word by word, ignoring units: names that differ in a whole word are different quantities."""
    words, known_words = (
        re.split(r"[\s_-]+", remove_unit_suffix(text.strip().lower())) for text in (name, known_name)
    )
    if len(words) != len(known_words):
        return "".join(words) == "".join(known_words)
    return all(
        SequenceMatcher(None, *pair).ratio() >= _MIN_WORD_SIMILARITY
        for pair in zip(words, known_words, strict=True)
    )


def _is_numeric(annotation: Any) -> bool:
    """Return whether `annotation` is, or is built from, int or float."""
    return annotation in (int, float) or any(map(_is_numeric, get_args(annotation)))


class Section(BaseModel):
    """A table of the study file.

    A value that follows from others is a property, never a filled-in field: a sweep rewrites the fields
    and validates them again.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    @model_validator(mode="wrap")
    @classmethod
    def _check_keys(cls, table: Any, validate: ModelWrapValidatorHandler[Self]) -> Self:
        """Report unknown keys and booleans given for numbers, together with the other keys' errors."""
        errors = dict(cls._find_key_errors(table)) if isinstance(table, dict) else {}
        if not errors:
            return validate(table)
        other_errors = []
        try:
            validate({key: value for key, value in table.items() if key not in errors})
        except ValidationError as error:  # A missing key of this table is probably the misspelt one.
            other_errors = [item for item in error.errors() if item["type"] != "missing" or item["loc"][1:]]
        raise combine_errors([FieldError(message, key) for key, message in errors.items()], other_errors)

    @classmethod
    def _find_key_errors(cls, table: Mapping[Any, Any]) -> Iterator[tuple[Any, str]]:
        for key, value in table.items():
            if key not in cls.model_fields:
                yield key, f"unknown key; {format_suggestion(str(key), list(cls.model_fields))}"
            elif isinstance(value, bool) and _is_numeric(cls.model_fields[key].annotation):
                yield key, f"must be a number, not {str(value).lower()}."  # pydantic would read 0 or 1.

    @property
    def changed_keys(self) -> list[str]:
        """The keys that differ from their defaults. `model_fields_set` is of no use: an export sets all
        keys.
        """
        # Iterating over `self` would also yield cached properties.
        return [key for key, field in type(self).model_fields.items() if getattr(self, key) != field.default]

    @property
    def unused_keys(self) -> dict[str, str]:
        """The keys that this table's other settings leave without effect, each with the reason."""
        return {}

    def dump_identity(self) -> dict[str, Any]:
        """Return the settings that determine scores: no file paths, and no defaults that are exempt."""
        settings: dict[str, Any] = _omit_exempt_defaults(
            self, self.model_dump(mode="json", exclude_none=True, context={"identity": True})
        )
        return settings


def _omit_exempt_defaults(value: Any, dump: Any) -> Any:
    """Return `dump`, the JSON form of `value`, without unchanged keys of `fingerprint_default=False`."""
    if isinstance(value, Section) and isinstance(dump, dict):
        changed_keys = value.changed_keys
        return {
            key: _omit_exempt_defaults(getattr(value, key), item)
            for key, item in dump.items()
            if key in changed_keys or not _get_field_metadata(type(value), key, "omit_default")
        }
    if isinstance(value, Mapping):
        return {key: _omit_exempt_defaults(value.get(key), item) for key, item in dump.items()}
    if isinstance(value, list | tuple):
        return [_omit_exempt_defaults(*pair) for pair in zip(value, dump, strict=True)]
    return dump


def _resolve_path(path: Path, info: ValidationInfo) -> Path:
    base_directory: Path = (info.context or {}).get("base_directory", Path())
    return (base_directory / path.expanduser()).absolute()


def _serialize_path(path: Path, info: SerializationInfo) -> str:
    return "" if (info.context or {}).get("identity") else str(path)


FilePath = Annotated[Path, AfterValidator(_resolve_path), PlainSerializer(_serialize_path)]
"""A file that a study names. It is relative to the study file, and excluded from the fingerprint."""
