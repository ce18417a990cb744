"""Limits on the size of a job, each of which an operator can raise with an environment variable."""

import os
from enum import Enum

from idealobs.studies.errors import FieldError, InputError

DEFAULT_PATIENT_COUNT, MAX_PATIENT_COUNT = 40, 2000
"""The number of patients that a forecast samples."""


class Limit(Enum):
    """A limit's environment variable, which overrides it, its default, and its unit."""

    PIXELS = "IDEALOBS_MAX_PIXELS", 1 << 22, "pixels in an image"
    MEAN_LUMPS = "IDEALOBS_MAX_MEAN_LUMPS", 1000, "lumps on average"
    CORRELATED_LINES = "IDEALOBS_MAX_CORRELATED_LINES", 4096, "lines (planes times rows) of correlated noise"
    PAIRS = "IDEALOBS_MAX_PAIRS", 1_000_000, "pairs"
    POINTS = "IDEALOBS_MAX_POINTS", 500, "systems and sweep points"
    SCORES = "IDEALOBS_MAX_SCORES", 100_000_000, "scores (arms times cases)"
    DATABASE_BYTES = "IDEALOBS_MAX_DATABASE_BYTES", 16 << 30, "bytes of database"
    UPLOAD_BYTES = "IDEALOBS_MAX_UPLOAD_BYTES", 2 << 30, "bytes in an upload"
    QUEUED_STUDIES = "IDEALOBS_MAX_QUEUED_STUDIES", 20, "unfinished studies for one user"
    CACHE_BYTES = "IDEALOBS_MAX_CACHE_BYTES", 50 << 30, "bytes of cached arrays"

    def __init__(self, variable: str, default: int, unit: str) -> None:
        self.variable = variable
        self.default = default
        self.unit = unit

    @property
    def max_value(self) -> int:
        text = os.environ.get(self.variable, self.default)
        try:
            return int(float(text))
        except (ValueError, OverflowError):
            raise InputError(f"{self.variable} is {text!r}; set it to a number.") from None

    def check_amount(self, amount: float, *key: str | int) -> None:
        """Raise `FieldError` at the study-file path `key` if `amount` exceeds the limit."""
        if amount > self.max_value:
            raise FieldError(
                f"{amount:,.0f} {self.unit} exceeds the limit of {self.max_value:,}; "
                f"reduce it, or raise {self.variable}.",
                *key,
            )
