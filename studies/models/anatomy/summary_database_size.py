"""The database size at which the held-out and matched bounds on the ideal AUC converge."""

from collections.abc import Iterator, Sequence
from itertools import takewhile

from idealobs.studies.grouping import group_by
from idealobs.studies.models.base import FIXED, POPULATION
from idealobs.studies.summary.arm_index import ArmIndex
from idealobs.studies.summary.auc_estimates import MIN_PAIR_COUNT, AucEstimates, compute_paired_differences
from idealobs.studies.summary.database_size import (
    ENOUGH,
    POOL_TOO_SMALL,
    TOO_FEW_PAIRS,
    BoundGap,
    RequiredSize,
)
from idealobs.studies.summary.headline import format_short_list
from idealobs.studies.summary.hooks import ModelSection
from idealobs.studies.summary.repeats import AucSpread, compute_spreads


def build_database_size_section(estimates: AucEstimates) -> ModelSection:
    """Return the gaps between the bounds, the required sizes, the fixed subsets' spreads and their text."""
    arms = estimates.arm_index
    gaps = _compute_gaps(estimates)
    gaps_by_point = group_by(gaps, lambda gap: arms.point[gap.arm])
    sizes = [_find_required_size(estimates, point_gaps) for point_gaps in gaps_by_point.values()]
    spreads = compute_spreads(
        estimates, arms.find_arms(lambda arm: arm.protocol == FIXED), min_repeat_count=1
    )
    return ModelSection(
        findings=[*_describe_sizes(arms, sizes), *_describe_fixed_subsets(arms, spreads)],
        headline_clause=_format_size_clause(sizes[0]) if sizes else "",
        gaps=gaps,
        sizes=sizes,
        fixed_subsets=spreads,
    )


def _compute_gaps(estimates: AucEstimates) -> list[BoundGap]:
    """Return the paired gap at each database size, ascending, of each point that has both bounds."""
    bounds = [pair for pairs in estimates.arm_index.bound_arms_by_point.values() for pair in pairs]
    differences = compute_paired_differences(
        estimates.arm_placements, [upper for _, upper in bounds], [lower for lower, _ in bounds], 1
    )
    aucs = estimates.auc.value
    return [
        BoundGap(
            upper, lower, aucs[lower], aucs[upper], gap.difference, gap.standard_error, gap.low, gap.high
        )
        for (lower, upper), gap in zip(bounds, differences, strict=True)
    ]


def _find_required_size(estimates: AucEstimates, gaps: Sequence[BoundGap]) -> RequiredSize:
    """Return the smallest size from which both bounds are within `comparison.gap_tolerance` of the answer.

    `gaps` are those of one point. The answer is the population AUC, or else anything between the bounds.
    """
    arms, last = estimates.arm_index, gaps[-1]
    tolerance = arms.study.comparison.gap_tolerance
    answer, required_size = TOO_FEW_PAIRS, None
    if estimates.pairs >= MIN_PAIR_COUNT:
        limits = [_compute_error_limits(estimates, gap) for gap in gaps]
        if converged_count := len(list(takewhile(lambda limit: limit[1] < tolerance, reversed(limits)))):
            answer, required_size = ENOUGH, arms[gaps[-converged_count].arm].database_size
        elif limits[-1][0] > tolerance:
            answer = POOL_TOO_SMALL
    largest_size = arms[last.arm].database_size
    return RequiredSize(last.arm, answer, required_size, largest_size, last.gap, last.gap_low, last.gap_high)


def _compute_error_limits(estimates: AucEstimates, gap: BoundGap) -> tuple[float, float]:
    """Return lower and upper confidence limits on the larger distance of a bound from the answer."""
    arms = estimates.arm_index
    population = arms.principal_arm_by_point[arms.point[gap.arm]]
    if arms[population].protocol != POPULATION:
        return gap.gap_low, gap.gap_high
    distances = compute_paired_differences(
        estimates.arm_placements, [gap.arm, population], [population, gap.lower_arm], 1
    )
    # The population AUC lies between the bounds, so the larger distance is from half the gap to all of it.
    return (
        max(gap.gap_low / 2, *(distance.low for distance in distances)),
        min(gap.gap_high, max(distance.high for distance in distances)),
    )


def _format_size_clause(size: RequiredSize) -> str:
    if size.answer == ENOUGH:
        return f"{size.size_needed:,} anatomies are enough"
    if size.answer == POOL_TOO_SMALL:
        return f"{size.largest_size:,} anatomies are too few"
    return f"it is not yet known whether {size.largest_size:,} anatomies are enough"


def _describe_sizes(arms: ArmIndex, sizes: Sequence[RequiredSize]) -> Iterator[str]:
    tolerance = arms.study.comparison.gap_tolerance
    sizes_by_answer = group_by(sorted(sizes, key=lambda size: -size.gap), lambda size: size.answer)
    if group := sizes_by_answer.get(ENOUGH):
        names = format_short_list(
            [f"{size.size_needed:,} anatomies for {arms.format_name(size.arm)}" for size in group]
        )
        has_population = any(arms[arm].protocol == POPULATION for arm in arms.ideal_arms)
        reference = "the population's AUC" if has_population else "each other"
        yield f"The bounds on the AUC are within {tolerance:g} of {reference} from {names}."
    if group := sizes_by_answer.get(POOL_TOO_SMALL):
        names = format_short_list([f"{size.gap:.3f} for {arms.format_name(size.arm)}" for size in group])
        yield (
            f"The pool is too small: at the largest size, held out and matched differ by {names}. "
            "Add anatomies, or list a larger size if the pool has more."
        )
    if group := sizes_by_answer.get(TOO_FEW_PAIRS):
        names = format_short_list([arms.format_name(size.arm) for size in group])
        yield f"It is not yet known whether the bounds meet for {names}."


def _describe_fixed_subsets(arms: ArmIndex, spreads: Sequence[AucSpread]) -> Iterator[str]:
    if repeated := [spread for spread in spreads if spread.repeats > 1]:
        widest = max(repeated, key=lambda spread: spread.auc_sd)
        yield (
            f"From one fixed database to another the AUC varies by an SD of up to {widest.auc_sd:.3f}, "
            f"for {arms.format_name(widest.arm)} with {arms[widest.arm].database_size:,} anatomies."
        )
