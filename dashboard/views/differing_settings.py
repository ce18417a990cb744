"""The study-file keys on which several studies differ."""

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from idealobs.studies.spec.study import Study

SETTING_COLUMN = "Setting"

_FIRST_TABLES = ("signal", "acquisition", "noise", "sweep", "systems", "background")


def find_differing_settings(studies: Mapping[str, Study]) -> pd.DataFrame:
    """Return one row for each key on which `studies` differ, and one column for each study.

    The keys of `_FIRST_TABLES` come first. A key is omitted if the studies in which it has an effect agree.
    """
    settings = [dict(_flatten_settings(study.to_dict())) for study in studies.values()]
    unused_keys = [tuple(_find_unused_keys(study)) for study in studies.values()]
    keys = dict.fromkeys(key for values in settings for key in values if key not in ("name", "notes"))
    records = []
    for key in sorted(keys, key=_get_table_rank):
        values = [
            None if f"{key}.".startswith(prefixes) else study_settings.get(key, "not set")
            for study_settings, prefixes in zip(settings, unused_keys, strict=True)
        ]
        if len(set(values) - {None}) > 1:
            records.append([key, *("no effect" if value is None else value for value in values)])
    return pd.DataFrame(records, columns=[SETTING_COLUMN, *studies])


def _get_table_rank(key: str) -> int:
    return next(
        (rank for rank, table in enumerate(_FIRST_TABLES) if key.startswith(table)), len(_FIRST_TABLES)
    )


def _find_unused_keys(study: Study) -> Iterator[str]:
    """Yield each key that is overridden by the sweep or unused at every point, with a trailing dot."""
    yield from (f"{key}." for key in study.sweep)
    for key in study.sweep:
        if key.startswith("systems."):
            yield from (f"systems[{system.name}]{key.removeprefix('systems')}." for system in study.systems)
    ineffective_keys = (set(point.study.list_ineffective_keys()) for point in study.points)
    yield from (f"{key}." for key in set.intersection(*ineffective_keys))


def _flatten_settings(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in table.items():
        if key == "systems" and not prefix:
            yield key, ", ".join(system["name"] for system in value)
            for system in value:
                other_settings = {name: setting for name, setting in system.items() if name != "name"}
                yield from _flatten_settings(other_settings, f"systems[{system['name']}].")
        elif isinstance(value, Mapping):
            yield from _flatten_settings(value, f"{prefix}{key}.")
        else:
            yield prefix + key, ", ".join(map(str, value)) if isinstance(value, list) else str(value)
