"""The dose at which each design reaches the reference design's AUC.

Between two swept doses, log d_a is taken to be linear in log dose. That is exact for any power law, such as
the square root that holds when noise alone limits the observer.
"""

from collections.abc import Iterator, Mapping, Sequence
from math import prod
from typing import Annotated, Any, NamedTuple

import numpy as np

from idealobs.engine.array_types import Float64Array
from idealobs.engine.roc.auc import Z_95, compute_detectability, compute_detectability_slope
from idealobs.engine.roc.paired import estimate_combination
from idealobs.studies.grouping import group_by
from idealobs.studies.spec.roles import SweptKeys
from idealobs.studies.summary.arm_index import ArmIndex
from idealobs.studies.summary.auc_estimates import MIN_PAIR_COUNT, AucEstimates, compute_paired_differences
from idealobs.studies.summary.bounds import Bounds

_MAX_EXTRAPOLATION_FACTOR = 2.0


class EqualDose(NamedTuple):
    """One row of `Summary.doses`. The strings are the column names."""

    arm: Annotated[int, "arm"]
    design: Annotated[str, "design"]
    reference: Annotated[str, "reference"]
    reference_arm: Annotated[int, "reference_arm"]
    reference_dose: Annotated[float, "reference_dose"]
    dose: Annotated[float, "dose"]
    dose_low: Annotated[float, "dose_low"]
    dose_high: Annotated[float, "dose_high"]
    ratio: Annotated[float, "ratio"]
    note: Annotated[str, "note"]


class _Match(NamedTuple):
    """A design's arm at the reference dose, the reference arm, and the two arms to interpolate between."""

    arm: int
    reference: int
    below: int
    above: int


def compute_equal_doses(estimates: AucEstimates, bounds: Mapping[int, Bounds]) -> list[EqualDose]:
    """A dose is NaN, with the reason in `note`, unless the bounds are tight at every point that it uses."""
    arm_index = estimates.arm_index
    keys = arm_index.swept_keys
    if not keys.dose or estimates.pairs < MIN_PAIR_COUNT:
        return []
    dose = np.array(
        [prod(map(float, arm_index.get_swept_values(arm, keys.dose))) for arm in range(len(arm_index.point))]
    )
    matches = list(_generate_matches(estimates, keys, dose))
    if not matches:
        return []
    _, reference, below, above = map(list, zip(*matches, strict=True))
    matched_doses, error = _interpolate_doses(estimates, dose, reference, below, above)
    is_increasing = [
        rise.low > 0 for rise in compute_paired_differences(estimates.arm_placements, above, below, 1)
    ]
    rows = []
    for i, match in enumerate(matches):
        used_arms = match.reference, match.below, match.above
        loose_reason = next(
            filter(None, (bounds[arm_index.point[arm]].loose_reason for arm in used_arms)), ""
        )
        row = _build_row(
            arm_index,
            keys,
            dose,
            match,
            matched_doses[i] if is_increasing[i] and not loose_reason else np.nan,
            error[i],
        )
        rows.append(row._replace(note=loose_reason or row.note))
    return rows


def _generate_matches(estimates: AucEstimates, keys: SweptKeys, dose: Float64Array) -> Iterator[_Match]:
    arm_index, aucs = estimates.arm_index, estimates.auc.value
    arms = arm_index.principal_arm_by_point.values()
    task = [key for key in keys.condition if key not in keys.dose]
    for series in group_by(
        arms, lambda arm: (arm_index[arm].protocol, arm_index.get_swept_values(arm, task))
    ).values():
        designs = list(group_by(series, lambda arm: arm_index.format_name(arm, keys.design)).values())
        reference = max(
            designs, key=lambda design: _get_reference_priority(arm_index, design[0], keys.design)
        )
        targets = {arm_index.get_swept_values(arm, keys.dose): arm for arm in reference}
        for design in designs:
            arms_by_dose = sorted({dose[arm]: arm for arm in design}.values(), key=lambda arm: dose[arm])
            if design is reference or len(arms_by_dose) < 2:
                continue
            cumulative_max_auc = np.maximum.accumulate(aucs[arms_by_dose])
            for arm in design:
                target = targets[arm_index.get_swept_values(arm, keys.dose)]
                step = min(
                    max(int(np.searchsorted(cumulative_max_auc, aucs[target])), 1), len(arms_by_dose) - 1
                )
                yield _Match(arm, target, arms_by_dose[step - 1], arms_by_dose[step])


def _get_reference_priority(arm_index: ArmIndex, arm: int, design_keys: Sequence[str]) -> tuple[bool, int]:
    """Return a sort key that is highest for `comparison.reference` at its unswept `design_keys`."""
    study = arm_index.study
    system = next(one for one in study.systems if study.comparison.reference in (None, one.name))

    def get_unswept_value(key: str) -> Any:
        table, *path = key.split(".")
        value = system if table == "systems" else getattr(study, table)
        for part in path:
            value = getattr(value, part, None)
        return value

    return arm_index.system[arm] == system.name, sum(
        arm_index.swept[key][arm] == get_unswept_value(key) for key in design_keys
    )


def _interpolate_doses(
    estimates: AucEstimates, dose: Float64Array, reference: list[int], below: list[int], above: list[int]
) -> tuple[Float64Array, Float64Array]:
    """Return the equal doses, and the paired standard errors of their logarithms by the delta method."""
    d_a = compute_detectability(estimates.auc.value[[reference, below, above]])
    span = np.log(dose[above] / dose[below])
    with np.errstate(all="ignore"):
        target, low, high = np.log(d_a)
        fraction = (target - low) / (high - low)
        gradient = np.array([np.ones_like(fraction), fraction - 1, -fraction]) * span / (high - low)
        _, error = estimate_combination(
            estimates.arm_placements,
            [reference, below, above],
            gradient * compute_detectability_slope(d_a) / d_a,
        )
        return np.where(np.isfinite(error), dose[below] * np.exp(fraction * span), np.nan), error


def _build_row(
    arm_index: ArmIndex, keys: SweptKeys, dose: Float64Array, match: _Match, equal_dose: float, error: float
) -> EqualDose:
    min_dose, max_dose = (
        dose[match.below] / _MAX_EXTRAPOLATION_FACTOR,
        dose[match.above] * _MAX_EXTRAPOLATION_FACTOR,
    )
    if np.isnan(equal_dose):
        note = "the AUC does not rise measurably with dose here"
    elif not min_dose <= equal_dose <= max_dose:
        note, equal_dose = (
            f"below {min_dose:.6g}" if equal_dose < min_dose else f"above {max_dose:.6g}",
            np.nan,
        )
    else:
        note = "" if dose[match.below] <= equal_dose <= dose[match.above] else "extrapolated"
    interval_factor = np.exp(np.minimum(Z_95 * error, 50))
    names = (
        arm_index.format_name(match.arm, keys.design),
        arm_index.format_name(match.reference, keys.design),
    )
    reference_dose = dose[match.reference]
    return EqualDose(
        match.arm,
        *names,
        match.reference,
        reference_dose,
        equal_dose,
        equal_dose / interval_factor,
        equal_dose * interval_factor,
        equal_dose / reference_dose,
        note,
    )
