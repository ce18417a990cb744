"""Queries over the arms of one summary."""

from collections.abc import Collection, Iterable, Mapping, Sequence

import pandas as pd

from idealobs.dashboard.charts.labels import (
    POPULATION,
    add_arm_columns,
    format_series_label,
    set_system_categories,
    to_records,
)
from idealobs.studies.spec.formatting import get_swept_units
from idealobs.studies.spec.roles import classify_swept_keys
from idealobs.studies.spec.study import Study
from idealobs.studies.summary import Summary
from idealobs.studies.summary.auc_estimates import FigureOfMerit
from idealobs.studies.summary.labels import Row, format_arm_label, format_settings


class ArmTable:
    """The arms of `summary`. Indexing by an arm returns its row of `summary.arms`."""

    def __init__(self, study: Study, summary: Summary) -> None:
        self.study, self.summary = study, summary
        self.systems = [system.name for system in study.systems]
        self.table = set_system_categories(summary.arms, self.systems)
        self.gap_tolerance = study.comparison.gap_tolerance
        self.swept_keys = classify_swept_keys(study)
        self.keys = self.swept_keys.ordered
        self.units = get_swept_units(study)
        self._rows = {row["arm"]: row for row in to_records(summary.arms)}
        rankings = [(FigureOfMerit.AUC, "auc", summary.ranking)]
        if study.comparison.rank_by == "lroc":
            rankings.append((FigureOfMerit.LROC_AREA, "lroc_auc", summary.localization["lroc_ranking"]))
        else:
            rankings.append((FigureOfMerit.DETECTABILITY, "detectability", summary.detectability_ranking))
        self.ranks = {
            row["arm"]: {**row, "ranked_by": name, "value": row[column]}
            for name, column, table in rankings
            for row in to_records(table)
        }
        """Each ranked arm's row of the ranking that decides, with `ranked_by` and that quantity's `value`."""
        self.best = frozenset(summary.best["arm"][summary.best["firm"]])
        """The leaders of the firm rankings."""
        ties = [row for row in self.ranks.values() if row["tied"] and row["rank"] > 1]
        self.tied = frozenset(row[name] for row in ties for name in ("arm", "best_arm"))
        """The arms that are tied for the lead of a ranking, its leader included."""

    def __getitem__(self, arm: int) -> Row:
        return self._rows[arm]

    def format_name(self, arm: int) -> str:
        return format_arm_label(self[arm], self.keys, self.units)

    def filter_arms(self, filters: Mapping[str, Collection[str]]) -> list[int]:
        """Return the arms that pass `filters`, by column. An empty filter or a missing value passes."""
        return [
            arm
            for arm, row in self._rows.items()
            if all(not values or row[name] is None or row[name] in values for name, values in filters.items())
        ]

    def select_default_arm(self, candidates: Iterable[int]) -> int:
        """Return the leading design among `candidates`, under the population protocol if it has an AUC."""
        leaders = set(self.summary.best["arm"])

        def get_priority(arm: int) -> tuple[float, ...]:
            row = self[arm]
            preferences = (
                row["auc"] is not None,
                row["protocol"] == POPULATION,
                arm in leaders,
                row["principal"],
            )
            return *preferences, row["database_size"] or 0, row["auc"] or 0

        return max(candidates, key=get_priority)

    def find_matching_arms(self, arm: int, names: Sequence[str], candidates: Iterable[int]) -> list[int]:
        """Return the `candidates` that equal `arm` in the columns `names`."""
        return [other for other in candidates if all(self[other][name] == self[arm][name] for name in names)]

    def select_rows(self, arms: Collection[int]) -> pd.DataFrame:
        return self.table[self.table["arm"].isin(arms)]

    def label_table(self, arm: int, table: pd.DataFrame) -> pd.DataFrame:
        """Return `table` with the columns that identify `arm`."""
        return add_arm_columns(table, self[arm], self.systems)

    def find_neighbors(self, arm: int, candidates: Sequence[int]) -> dict[int, str]:
        """Return the arms to compare with `arm`, each labeled by how it differs.

        They are the leader of the ranking of `arm`, then all `candidates` that differ in one attribute.
        """
        max_size = max(self[other]["database_size"] or 0 for other in [arm, *candidates])
        leader = self.ranks[arm]["best_arm"] if arm in self.ranks else arm
        differences = {
            other: self._list_differences(self[arm], self[other], max_size)
            for other in [leader, *candidates]
            if self[other]["auc"] is not None
        }
        neighbors = [other for other, labels in differences.items() if len(labels) == 1 and other != leader]
        neighbors.sort(key=lambda other: (min(differences[other]), other))
        labels = {other: ", ".join(differences[other].values()) for other in neighbors}
        return (
            labels
            if leader == arm
            else {leader: f"{', '.join(differences[leader].values())} (leader)"} | labels
        )

    def _list_differences(self, row: Row, other: Row, max_size: int) -> dict[int, str]:
        """Label the attributes in which `other` differs, by index. No database counts as `max_size`."""
        size = other["database_size"] or max_size
        attributes = [
            (row["system"] != other["system"], other["system"]),
            *((row[key] != other[key], format_settings(other, [key], self.units)) for key in self.keys),
            (any(row[name] != other[name] for name in ("observer", "protocol")), format_series_label(other)),
            ((row["database_size"] or max_size) != size, f"{size:,} anatomies"),
        ]
        return {index: label for index, (differs, label) in enumerate(attributes) if differs}
