"""Conversion of pydantic errors to messages that name the key, the constraint and the value."""

from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from idealobs.studies.errors import FieldError, KeyPath, ValidationIssue

_TOML_MESSAGES = {
    "float_parsing": "must be a number such as 7.5",
    "float_type": "must be a number such as 7.5",
    "int_parsing": "must be a whole number such as 12",
    "int_type": "must be a whole number such as 12",
    "int_from_float": "must be a whole number such as 12",
    "bool_parsing": "must be true or false",
    "tuple_type": "must be a list in square brackets",
    "sequence_str": "must be a list in square brackets",
    "is_instance_of": "must be a list in square brackets",
    "model_type": "must be a table of keys",
    "dict_type": "must be a table of keys",
}


def combine_errors(errors: Sequence[FieldError], details: Sequence[ErrorDetails] = ()) -> ValidationError:
    """Return the exception with which a validator reports several `errors`, and pydantic's `details`."""
    lines: list[Any] = [{"type": "value_error", "input": None, "ctx": {"error": error}} for error in errors]
    lines += details
    return ValidationError.from_exception_data("Section", lines)


def convert_validation_error(error: ValidationError, settings: Mapping[str, Any]) -> list[ValidationIssue]:
    """Return the first issue of `error` at each key of `settings`, omitting parents of reported keys."""
    messages: dict[KeyPath, str] = {}
    for details in error.errors():
        key, message = _convert_error_details(details, settings)
        if not any(earlier[: len(key)] == key for earlier in messages):
            messages[key] = message
    return [ValidationIssue(*item) for item in messages.items()]


def _convert_error_details(details: ErrorDetails, settings: Mapping[str, Any]) -> ValidationIssue:
    key = _get_key_path(details["loc"], settings)
    if isinstance(cause := details.get("ctx", {}).get("error"), ValueError):
        return ValidationIssue(key + (cause.key if isinstance(cause, FieldError) else ()), str(cause))
    if details["type"] == "missing":
        return ValidationIssue((*key, details["loc"][-1]), "this key is required.")
    rule = _TOML_MESSAGES.get(details["type"], details["msg"].replace("Input should", "must"))
    rule = (
        rule.replace("Tuple should", "must").replace("String should", "must").replace(" after validation", "")
    )
    return ValidationIssue(key, f"{rule}." if ", not " in rule else f"{rule}, not {details['input']!r:.60}.")


def _get_key_path(location: KeyPath, settings: Any) -> KeyPath:
    """Return `location` without the union tags that pydantic inserts, which are not keys of `settings`."""
    key: list[str | int] = []
    for part in location:
        in_table = isinstance(settings, Mapping) and part in settings
        in_list = isinstance(settings, list | tuple) and isinstance(part, int) and part < len(settings)
        if in_table or in_list:
            key.append(part)
            settings = settings[part]
    return tuple(key)
