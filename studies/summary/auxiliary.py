"""Results of auxiliary arms that have more pairs than the principal arms of an unfinished study."""

from dataclasses import replace

import pandas as pd

from idealobs.studies.score_table import ScoreTable
from idealobs.studies.summary.summary import Summary, compute_summary

_ARM_COLUMNS = ("arm", "lower_arm", "best_arm")
_ROLE_COLUMNS = ("principal", "best", "bound")
"""The columns of `Summary.arms` that depend on the other arms of the point."""


def update_auxiliary_rows(summary: Summary, table: ScoreTable) -> Summary:
    """Return `summary` with the rows of the auxiliary arms recomputed from all pairs of `table`.

    The sentences, and every comparison with a principal arm, keep `summary.pairs` pairs.
    """
    first_arm = len(table.arms) - table.auxiliary_arm_count
    auxiliary = compute_summary(table.take_auxiliary_arms())

    def merge_rows(name: str) -> pd.DataFrame:
        rows, new_rows = summary.tables[name], auxiliary.tables[name]
        shifted = {column: new_rows[column] + first_arm for column in _ARM_COLUMNS if column in new_rows}
        return pd.concat([rows[rows["arm"] < first_arm], new_rows.assign(**shifted)], ignore_index=True)

    return replace(
        summary,
        arms=merge_rows("arms").assign(**{column: summary.arms[column] for column in _ROLE_COLUMNS}),
        checks=merge_rows("checks"),
        ranking=merge_rows("ranking"),
        gaps=merge_rows("gaps"),
        fixed_subsets=merge_rows("fixed_subsets"),
        localization={name: merge_rows(name) for name in summary.localization},
    )
