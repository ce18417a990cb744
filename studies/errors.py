"""Errors caused by user input. Interfaces show them as plain messages, with no traceback."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

KeyPath = tuple[str | int, ...]
"""The path of a key in the study file, such as ("systems", 2, "collimator")."""


class InputError(ValueError):
    """Bad input. The message names the file, the cause and the fix."""


class FieldError(InputError):
    """An invalid value in a section of the study file. `key` is its path relative to that section."""

    def __init__(self, message: str, *key: str | int) -> None:
        super().__init__(message)
        self.key: KeyPath = key


class ValidationIssue(NamedTuple):
    """One invalid key of a study file."""

    key: KeyPath
    message: str

    def __str__(self) -> str:
        path = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in self.key)
        return f"{path.removeprefix('.')}: {self.message}" if path else self.message


class StudyError(InputError):
    """An invalid study. A form shows each of `issues` beside its field."""

    def __init__(self, issues: Sequence[ValidationIssue], file: str = "") -> None:
        super().__init__(issues, file)
        self.issues = tuple(issues)
        self.file = file

    def __str__(self) -> str:
        return "\n".join(f"{self.file}: {issue}" if self.file else str(issue) for issue in self.issues)


@contextmanager
def attach_error_source(file: str = "") -> Iterator[None]:
    """Re-raise a `StudyError` or `FieldError` as a `StudyError` whose message starts with `file`."""
    try:
        yield
    except StudyError as error:
        raise StudyError(error.issues, file or error.file) from None
    except FieldError as error:
        raise StudyError([ValidationIssue(error.key, str(error))], file) from None


class NoForecastError(InputError):
    """The study's model has no forecast at any settings."""


class StudyNotFoundError(InputError):
    """The store has no study with that id."""


class PermissionDeniedError(InputError):
    """Only a study's owner or an admin may change it."""


class StudyFailed(RuntimeError):
    """A task failed after all retries. Stored scores are kept, and the study can be resumed."""
