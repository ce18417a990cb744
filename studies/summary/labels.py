"""Display names of points and arms, shared by summaries, tables and charts.

A row is a mapping with the columns of `ScoreTable.arms`, with None for a missing value.
"""

from collections.abc import Iterable, Mapping
from typing import Any

from idealobs.studies.grouping import group_by
from idealobs.studies.observers.registry import get_observer_type
from idealobs.studies.spec.formatting import Units, format_setting

Row = Mapping[str, Any]

_PROTOCOL_DISPLAY_NAMES = {"held_out": "held out"}


def get_display_name(name: str) -> str:
    """Return the display name of the observer or protocol `name`; an unknown name is unchanged."""
    return _PROTOCOL_DISPLAY_NAMES.get(name) or get_observer_type(name).display_name


def format_settings(row: Row, keys: Iterable[str], units: Units) -> str:
    """Format the swept `keys` that `row` has, with their `units`: "FWHM 8 mm, counts 20,000"."""
    return ", ".join(format_setting(key, row[key], units) for key in keys if row.get(key) is not None)


def format_point_name(row: Row, keys: Iterable[str], units: Units) -> str:
    """Format the system of `row` with the swept `keys` and their `units`: "Family (FWHM 8 mm)"."""
    settings = format_settings(row, keys, units)
    return f"{row['system']} ({settings})" if settings else str(row["system"])


def describe_arms(rows: Iterable[Row]) -> str:
    """List the observers, protocols and database sizes in `rows`: "ideal observer, matched, 30 anatomies"."""
    descriptions = []
    for observer, group in group_by(rows, lambda row: row["observer"]).items():
        protocols = dict.fromkeys(get_display_name(row["protocol"]) for row in group if row.get("protocol"))
        sizes = sorted({row["database_size"] for row in group if row.get("database_size")})
        size_range = " to ".join(dict.fromkeys(f"{size:,}" for size in sizes[:1] + sizes[-1:]))
        parts = [f"{get_display_name(observer)} observer", " / ".join(protocols)]
        descriptions.append(", ".join(filter(None, [*parts, size_range and f"{size_range} anatomies"])))
    return "; ".join(descriptions)


def format_arm_label(row: Row, keys: Iterable[str], units: Units) -> str:
    """Format a label such as "LEHR, ideal observer, held out, 300 anatomies".

    It is unique within a study if `keys` holds every swept key.
    """
    repeat = f", repeat {row['repeat']}" if row.get("repeat") else ""
    return f"{format_point_name(row, keys, units)}, {describe_arms([row])}{repeat}"
