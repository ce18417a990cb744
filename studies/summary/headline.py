"""The headline sentence of a summary, and the clauses that other sentences share."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from idealobs.studies.spec.formatting import format_list, format_setting_name
from idealobs.studies.summary.auc_estimates import AucEstimates, FigureOfMerit
from idealobs.studies.summary.best import Basis, Outcome
from idealobs.studies.summary.bounds import Bounds
from idealobs.studies.summary.designs import Ranking
from idealobs.studies.summary.doses import EqualDose
from idealobs.studies.summary.hooks import ModelSection
from idealobs.studies.summary.labels import get_display_name
from idealobs.studies.summary.observer_comparison import ObserverComparison
from idealobs.studies.summary.repeats import AucSpread, AuditResult
from idealobs.studies.summary.verdict import Verdict, VerdictResult

MAX_LISTED_ITEMS = 4

_VERDICT_CLAUSES = {
    Verdict.NOT_TRUSTWORTHY: "some scores are not trustworthy",
    Verdict.MISMATCHED: "the observer's model is not the one that made the images",
    Verdict.UNCHECKED: "{scores} cannot be checked",
    Verdict.TOO_FEW_PAIRS: "there are too few pairs to tell whether {scores} can be trusted",
    Verdict.TRUSTWORTHY: "{scores} are trustworthy",
}
"""From the worst verdict to the best."""


class Analysis(NamedTuple):
    """The numerical results from which the text of a summary is generated."""

    estimates: AucEstimates
    bounds: Mapping[int, Bounds]
    """By point."""
    verdicts: Mapping[int, VerdictResult]
    outcomes: Sequence[Outcome]
    doses: Sequence[EqualDose]
    model_section: ModelSection
    observer_comparisons: Sequence[ObserverComparison]
    audits: Sequence[AuditResult]
    chain_seeds: Sequence[AucSpread]

    @property
    def cited_arms(self) -> list[int]:
        """The arms whose AUCs the headline reports."""
        return [outcome.best.arm for outcome in self.outcomes] or list(
            self.estimates.arm_index.principal_arm_by_point.values()
        )

    @property
    def verdict(self) -> Verdict | None:
        if not self.verdicts:
            return None
        if any(result.verdict is Verdict.NOT_TRUSTWORTHY for result in self.verdicts.values()):
            return Verdict.NOT_TRUSTWORTHY
        return min((self.verdicts[arm].verdict for arm in self.cited_arms), key=list(_VERDICT_CLAUSES).index)

    def get_bounds(self, arm: int) -> Bounds:
        """The bounds of the point to which `arm` belongs."""
        return self.bounds[self.estimates.arm_index.point[arm]]


def format_short_list(names: Sequence[str]) -> str:
    """Join `names` with `format_list`, abbreviated beyond `MAX_LISTED_ITEMS`."""
    return format_list(names, MAX_LISTED_ITEMS)


def format_headline(analysis: Analysis) -> str:
    """Return one sentence with the main result and the verdict of `analysis`."""
    answer = format_answer(analysis)
    if analysis.verdict is None:
        return f"{answer}."
    is_exact = all(analysis.get_bounds(arm).is_exact for arm in analysis.cited_arms)
    scores = "the scores" if is_exact else "the upper bound's scores"
    return f"{answer}; {_VERDICT_CLAUSES[analysis.verdict].format(scores=scores)}."


def format_answer(analysis: Analysis) -> str:
    """Return the main result of `analysis` as a clause, without the verdict."""
    return _describe_ranking(analysis) if analysis.outcomes else _describe_one_design(analysis)


def _format_auc(analysis: Analysis, arm: int, *, with_interval: bool = True) -> str:
    """Format the ideal AUC, or its bounds, at the point of the principal arm `arm`."""
    arm_index, (value, _, low, high) = analysis.estimates.arm_index, analysis.estimates.auc
    bounds = analysis.get_bounds(arm)
    protocol = get_display_name(arm_index[arm].protocol or "as modelled")
    digits = 2 if analysis.estimates.figure_of_merit is FigureOfMerit.DETECTABILITY else 3
    interval = f", 95% interval {low[arm]:.{digits}f} to {high[arm]:.{digits}f}" * with_interval
    if bounds.is_exact:
        return f"{value[arm]:.{digits}f}{interval}"
    if bounds.lower is not None and bounds.upper is not None:
        source = get_display_name(arm_index[bounds.lower].protocol or arm_index[bounds.lower].observer)
        return f"between {value[bounds.lower]:.3f} {source} and {value[arm]:.3f} {protocol}"
    qualifier = {"lower": "at least ", "upper": "at most ", "": ""}[bounds.get_role(arm)]
    size = f" with {arm_index[arm].database_size:,} anatomies" if arm_index[arm].database_size else ""
    return f"{qualifier}{value[arm]:.3f} {protocol}{size}{interval}"


def _describe_one_design(analysis: Analysis) -> str:
    arm_index, aucs = analysis.estimates.arm_index, analysis.estimates.auc.value
    arms = sorted(analysis.cited_arms, key=lambda arm: aucs[arm])
    subject = f"The {arm_index.get_observer_name(arms[0])} observer's {analysis.estimates.figure_of_merit}"
    if len(arms) == 1:
        clause = analysis.model_section.headline_clause
        return f"{subject} is {_format_auc(analysis, arms[0])}{clause and ', and '}{clause}"
    first, last = (
        f"{_format_auc(analysis, arm, with_interval=False)} for {arm_index.format_name(arm)}"
        for arm in (arms[0], arms[-1])
    )
    if analysis.get_bounds(arms[0]).is_exact:
        return f"{subject} runs from {first} to {last}"
    return f"{subject} is {first}, and {last}"


def _describe_ranking(analysis: Analysis) -> str:
    arm_index, outcomes = analysis.estimates.arm_index, analysis.outcomes
    status = "a firm result" if all(outcome.best.firm for outcome in outcomes) else "a provisional result"
    observer = (
        ""
        if arm_index.ideal_arms
        else f" for the {arm_index.get_observer_name(outcomes[0].best.arm)} observer"
    )
    names = dict.fromkeys(outcome.best.ranked_by for outcome in outcomes)
    if list(names) != [FigureOfMerit.AUC] and (len(outcomes) > 1 or outcomes[0].best.basis == Basis.DISAGREE):
        status = f"{status} by {' and '.join(names)}"
    conflicting = [outcome for outcome in outcomes if outcome.best.basis == Basis.DISAGREE]
    if conflicting:
        where = f" at {conflicting[0].best.condition}" if conflicting[0].best.condition else ""
        leaders = describe_outcome(analysis, conflicting[0])
        ties = _describe_tied_conditions([outcome for outcome in outcomes if outcome is not conflicting[0]])
        return f"The best design is unsettled{where}: {leaders}{ties}, {status}"
    if len(outcomes) == 1:
        return f"{describe_outcome(analysis, outcomes[0])}{observer}, {status}"
    return f"{_describe_conditions(analysis, observer)}, {status}"


def _describe_conditions(analysis: Analysis, observer: str) -> str:
    outcomes = analysis.outcomes
    keys = format_short_list(
        [format_setting_name(key) for key in analysis.estimates.arm_index.swept_keys.condition]
    )
    is_optimum = all(outcome.best.optimum for outcome in outcomes)
    ties = _describe_tied_conditions(outcomes)
    first_non_optimal = next((outcome for outcome in outcomes if not outcome.best.optimum), outcomes[0])
    basis = "" if is_optimum else _describe_basis(analysis, first_non_optimal)
    leaders = [outcome.best.design for outcome in outcomes]
    if len(set(leaders)) == 1:
        predicate = "is best" if is_optimum and not ties else "leads"
        return f"{leaders[0]} {predicate}{basis}{observer} at every value of {keys}{ties}"
    tied_sets = [{row.design for row in outcome.principal if row.tied} for outcome in outcomes]
    if always_tied := set.intersection(*tied_sets):
        design = max(sorted(always_tied), key=leaders.count)
        return f"{design} leads or is tied for the lead{basis}{observer} at every value of {keys}"
    return f"The {'best' if is_optimum else 'leading'} design{basis}{observer} depends on {keys}{ties}"


def _describe_tied_conditions(outcomes: Sequence[Outcome]) -> str:
    conditions = [
        outcome.best.condition
        for outcome in outcomes
        if _join_ties(outcome.principal) or _join_ties(outcome.lower)
    ]
    return f", with a statistical tie at {format_short_list(conditions)}" if conditions else ""


def _describe_basis(analysis: Analysis, outcome: Outcome) -> str:
    if outcome.lower:
        return " under both bounds"
    bounds, arm = analysis.get_bounds(outcome.best.arm), outcome.best.arm
    if role := bounds.get_role(arm):
        return f" under the {role} bound alone"
    return "" if bounds.is_exact else " for a mismatched observer"


def describe_outcome(analysis: Analysis, outcome: Outcome) -> str:
    """Return a clause that names the leader of `outcome` and its ties under either bound."""
    best, upper_ties, lower_ties = outcome.best, _join_ties(outcome.principal), _join_ties(outcome.lower)
    if best.basis == Basis.DISAGREE:
        lower, upper = (
            f" (statistically tied with {ties})" if ties else "" for ties in (lower_ties, upper_ties)
        )
        return (
            f"{best.held_out_design} leads under the lower bound{lower} "
            f"and {best.design} under the upper{upper}"
        )
    aucs = f"({best.ranked_by} {_format_auc(analysis._replace(estimates=outcome.estimates), best.arm)})"
    if best.optimum and not best.tied:
        return f"{best.design} is best {aucs}"
    lead_clause = f"{best.design} leads{_describe_basis(analysis, outcome)} {aucs}"
    if not best.tied:
        return f"{lead_clause} but its bounds overlap a rival's" if best.basis == Basis.AGREE else lead_clause
    if not outcome.lower or lower_ties == upper_ties:
        return f"{lead_clause} but is statistically tied with {upper_ties}"
    sides = {"lower": lower_ties, "upper": upper_ties}
    clauses = [f"with {ties} under the {side} bound" for side, ties in sides.items() if ties]
    return f"{lead_clause} but is statistically tied {' and '.join(clauses)}"


def _join_ties(ranking: Ranking) -> str:
    names = [row.design for row in ranking[1:] if row.tied]
    return format_short_list(names)
