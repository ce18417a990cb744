"""Text formatting shared by the command line and the pages."""

import re

from idealobs.studies.store.snapshot import StudyRecord

_MAX_SLUG_BYTES = 200


def format_duration(seconds: float) -> str:
    """Format `seconds` as "40 s", "12 min" or "1.5 h"."""
    if seconds < 90:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def format_progress(record: StudyRecord) -> str:
    """Format the progress of `record`: "scoring images, 120 of 500 pairs, 40 s left"."""
    seconds_left = record.progress.seconds_left
    parts = [record.progress.activity, f"{record.pairs_done:,} of {record.pairs:,} pairs"]
    return ", ".join(parts if seconds_left is None else [*parts, f"{format_duration(seconds_left)} left"])


def slugify_text(text: str) -> str:
    """Return the letters and digits of `text`, in lower case and joined by hyphens, for a file name."""
    slug = re.sub(r"\W+", "-", re.sub(r"(?<=\d),(?=\d)", "", text.lower()))
    return slug.encode()[:_MAX_SLUG_BYTES].decode(errors="ignore").strip("-")
