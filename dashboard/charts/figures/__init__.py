"""A study's figures: charts with their titles, captions and tables."""

from idealobs.dashboard.charts.figures.arms import ArmTable
from idealobs.dashboard.charts.figures.evidence import build_convergence_figures, build_evidence_figures
from idealobs.dashboard.charts.figures.figure import Figure
from idealobs.dashboard.charts.figures.overview import build_overview_figures
from idealobs.studies.score_table import ScoreTable
from idealobs.studies.summary import Summary


def standard_figures(scores: ScoreTable, summary: Summary) -> list[Figure]:
    """Return the figures of the Results and Diagnostics views. Those of one arm show the leading design.

    Parameters
    ----------
    scores : from `handle.scores()`.
    summary : the summary of those scores.
    """
    arms = ArmTable(scores.study, summary)
    all_arms = arms.filter_arms({})
    default_arm = arms.select_default_arm(all_arms)
    return [
        *build_overview_figures(arms, all_arms, default_arm),
        *build_evidence_figures(arms, scores, all_arms, default_arm),
        *build_convergence_figures(arms, scores, default_arm),
    ]
