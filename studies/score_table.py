"""The scores of a study, from which every summary is computed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from idealobs.engine.array_types import Int64Array
from idealobs.engine.scores import Scores
from idealobs.studies.models.base import Arm
from idealobs.studies.spec.study import Study


def serialize_arm(arm: Arm) -> dict[str, Any]:
    """Return `arm` as columns of `ScoreTable.arms`, which are also the keys of the stored layout."""
    return {
        "observer": arm.observer,
        "database_size": arm.database_size,
        "protocol": arm.protocol,
        "repeat": arm.repeat,
        "true_ratio": arm.true_ratio,
    }


def deserialize_arm(row: Mapping[str, Any]) -> Arm:
    """Invert `serialize_arm`, ignoring the other keys of `row`."""
    return Arm(row["observer"], row["database_size"], row["protocol"], row["repeat"], row["true_ratio"])


@dataclass(frozen=True)
class ScoreTable:
    """Every arm's scores for the first `pairs` pairs, which all systems have finished."""

    study: Study
    arms: pd.DataFrame
    """One row for each row of `scores`. The columns are `point` (an index into `study.points`), `system`,
    those of `serialize_arm`, each swept key, and each of `SystemDescription.metrics`. `database_size` is a
    nullable integer."""
    scores: Scores
    """Even cases are signal-absent and odd ones signal-present."""
    caveats: Sequence[str] = ()
    patients: Int64Array | None = None
    """Each case's anatomy index, of shape (points, cases) or, if all points share them, (1, cases). It may
    have more cases than `scores`. It does not apply to the arms of a population observer's stream.
    None if every case has an independent background."""
    score_version: int | None = None
    """The version of the model that made the scores, if they come from the store."""
    auxiliary_arm_count: int = 0
    """The number of arms, the last ones, that score other cases than the principal arm of their point."""

    @property
    def pairs(self) -> int:
        return int(self.scores.values.shape[1]) // 2

    def take_auxiliary_arms(self) -> "ScoreTable":
        """Return the table of the auxiliary arms alone."""
        rows = slice(len(self.arms) - self.auxiliary_arm_count, None)
        arms, scores = self.arms[rows].reset_index(drop=True), self.scores.select_scores(rows)
        return replace(self, arms=arms, scores=scores, auxiliary_arm_count=0)

    def take_pairs(self, pairs: int) -> "ScoreTable":
        """Return the table truncated to the first `pairs` pairs."""
        return replace(self, scores=self.scores.select_scores(cases=slice(2 * pairs)))
