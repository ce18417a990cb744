"""Formatting of settings and lists for sentences, tables and charts."""

from collections.abc import Mapping, Sequence

from idealobs.studies.spec.section import get_setting_metadata, remove_unit_suffix
from idealobs.studies.spec.study import Study
from idealobs.studies.spec.sweep import Value

Units = Mapping[str, str]
"""The unit of each swept key."""

_TABLE_PREFIXES = {"systems": "system", "collimator": "", "acquisition": ""}


def format_value(value: Value) -> str:
    """Format `value` with thousands separators and up to 10 significant digits."""
    if isinstance(value, bool | str):
        return str(value)
    return f"{value:,}" if isinstance(value, int) else f"{value:,.10g}"


def format_setting_name(key: str) -> str:
    """Format the dotted `key`: "FWHM" for `systems.collimator.fwhm_mm`, "signal width" for `signal.width`."""
    parts = remove_unit_suffix(key).split(".")
    prefixes = [_TABLE_PREFIXES.get(part, part) for part in parts[-3:-1] if "collimator" not in parts]
    return " ".join(filter(None, [*prefixes, parts[-1]])).replace("_", " ").replace("fwhm", "FWHM")


def format_setting_label(key: str, units: Units) -> str:
    """Format `key` with its unit from `units`, as an axis label: "FWHM (mm)"."""
    name, unit = format_setting_name(key), units.get(key)
    return name[0].upper() + name[1:] + (f" ({unit})" if unit and unit != name else "")


def format_setting(key: str, value: Value, units: Units) -> str:
    """Format `key` and `value` with the unit from `units`: "FWHM 8 mm"."""
    name, unit = format_setting_name(key), units.get(key, "")
    return f"{name} {format_value(value)} {unit * (unit != name)}".strip()


def get_swept_units(study: Study) -> dict[str, str]:
    """Return the unit of each key of `study.sweep`; empty for a dimensionless key."""
    return {key: get_setting_metadata(study, key, "unit") or "" for key in study.sweep}


def format_list(items: Sequence[str], max_count: int | None = None, conjunction: str = "and") -> str:
    """Join `items` as "A, B and C" or, if there are more than `max_count`, as "A, B, C and 9 more"."""
    if max_count is not None and len(items) > max_count:
        items = [*items[: max_count - 1], f"{len(items) - max_count + 1} more"]
    return f" {conjunction} ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def format_bytes(byte_count: float) -> str:
    """Format `byte_count` in MB or GB, to about two significant figures."""
    value, unit = (byte_count / 1e9, "GB") if byte_count >= 1e9 else (max(byte_count / 1e6, 0.1), "MB")
    return f"{value:,.{1 if value < 10 else 0}f} {unit}"
