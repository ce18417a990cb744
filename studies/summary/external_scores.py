"""Externally computed scores, appended to a score table as an arm."""

from dataclasses import replace
from typing import get_args

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from idealobs.engine.array_types import Float64Array
from idealobs.engine.scores import LocalizedScores, Scores
from idealobs.studies.errors import InputError
from idealobs.studies.models.base import AUDIT, Arm
from idealobs.studies.score_table import ScoreTable, serialize_arm
from idealobs.studies.spec.section import format_suggestion
from idealobs.studies.spec.study import ObserverName
from idealobs.studies.summary.arm_index import ArmIndex
from idealobs.studies.summary.labels import get_display_name


def add_external_scores(
    table: ScoreTable, scores: ArrayLike, name: str, system: str | int = 0, locations: ArrayLike | None = None
) -> ScoreTable:
    """Return `table` with an extra arm, truncated to the pairs that all arms scored.

    Parameters
    ----------
    table
        The study's scores.
    scores
        Shape (case_count,), from case 0 on; higher means signal-present.
    name
        The observer name of the new arm, which `Summary.rivals` compares with the ideal observer.
    system
        A system name or, for a swept study, an index into `study.points`.
    locations
        The reported location index of each case. The new arm's `scores` are then also its LROC ratings.
    """
    values, arm_index = _validate_scores(scores, name), ArmIndex(table)
    principal_arm = _find_principal_arm(arm_index, system)
    existing_names = [
        arm_index[arm].observer
        for arm in arm_index.requested_arms
        if arm_index.point[arm] == arm_index.point[principal_arm]
    ]
    reserved = (*get_args(ObserverName), AUDIT, *existing_names)
    if not name.strip() or name in reserved or name in map(get_display_name, reserved):
        raise InputError(f"name {name!r} is empty or already in use; choose another observer name.")
    table = table.take_pairs(len(values) // 2)
    row = table.arms.iloc[[principal_arm]].assign(**serialize_arm(Arm(name)))
    dtypes = table.arms.dtypes.to_dict() | {"protocol": "str"}
    own_scores = Scores.from_exact_values(values[None, : 2 * table.pairs])
    if locations is not None:
        if not isinstance(table.scores, LocalizedScores):
            raise InputError("locations: the signal's location is known in this study; remove the argument.")
        indices, location_count = np.asarray(locations), table.study.location_count
        if indices.shape != values.shape or not np.isin(indices, range(location_count)).all():
            raise InputError(f"locations: give one index from 0 to {location_count - 1} for each score.")
        localizations = table.scores.localizations[[principal_arm]]
        localizations["rating"], localizations["location"] = own_scores.values, indices[: 2 * table.pairs]
        own_scores = LocalizedScores.from_scores(own_scores, localizations)
    return replace(
        table,
        arms=pd.concat([table.arms.astype(dtypes), row.astype(dtypes)], ignore_index=True),
        scores=Scores.concatenate_scores([table.scores, own_scores], axis=0),
    )


def _validate_scores(scores: ArrayLike, name: str) -> Float64Array:
    try:
        values = np.squeeze(np.asarray(scores, dtype=np.float64))
    except (TypeError, ValueError) as error:
        raise InputError(f"{name}: the scores are not numbers ({error}); give one for each case.") from None
    if values.ndim != 1 or len(values) < 4 or len(values) % 2:
        raise InputError(
            f"{name}: the scores have shape {values.shape}; give one for each case of two or more whole "
            "pairs, in the order of the cases."
        )
    if np.isnan(values).any():
        raise InputError(f"{name}: the score of case {np.isnan(values).argmax()} is NaN; score every case.")
    return values


def _find_principal_arm(arm_index: ArmIndex, system: str | int) -> int:
    if not isinstance(system, str):
        if system not in arm_index.principal_arm_by_point:
            raise InputError(
                f"there is no point {system}; choose from 0 to {max(arm_index.principal_arm_by_point)}."
            )
        return arm_index.principal_arm_by_point[system]
    arms = [arm for arm in arm_index.principal_arm_by_point.values() if arm_index.system[arm] == system]
    if not arms:
        raise InputError(
            f"there is no system {system!r}; {format_suggestion(system, sorted(set(arm_index.system)))}"
        )
    if len(arms) > 1:
        raise InputError(f"{system!r} is swept; give the `point` of one of its rows in the summary's arms.")
    return arms[0]
