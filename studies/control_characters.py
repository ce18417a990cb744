"""Control characters, which a terminal executes and XML forbids: rejected in new names, else escaped."""

import re

from idealobs.studies.errors import FieldError

_ALWAYS_UNSAFE = r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]"
_SINGLE_LINE_PATTERN = re.compile(rf"{_ALWAYS_UNSAFE}|[\t\n\r]")
_MULTILINE_PATTERN = re.compile(rf"{_ALWAYS_UNSAFE}|\r(?!\n)")
_CONTROL_PICTURES = {chr(code): chr(0x2400 + code) for code in range(0x20)} | {"\x7f": "\u2421"}


def escape_control_characters(text: str, *, multiline: bool = False) -> str:
    """Replace each control character by its Unicode control picture (␛ for ESC), or else by U+FFFD.

    The length is unchanged, so an escaped name still meets its length limit. If `multiline`, tabs and line
    breaks are kept.
    """
    pattern = _MULTILINE_PATTERN if multiline else _SINGLE_LINE_PATTERN
    return pattern.sub(lambda match: _CONTROL_PICTURES.get(match[0], "\ufffd"), text)


def reject_control_characters(text: str, *key: str | int, multiline: bool = False) -> None:
    """Raise `FieldError` at `key` if `text` has a control character. `multiline` allows tab and newline."""
    if match := (_MULTILINE_PATTERN if multiline else _SINGLE_LINE_PATTERN).search(text):
        raise FieldError(
            f"{text!r:.80} has the control character U+{ord(match[0]):04X} at index {match.start()}; "
            "remove it.",
            *key,
        )
