"""The Diagnostics view: the convergence, checks and flagged cases of one arm."""

from collections.abc import Callable
from typing import NamedTuple

import pandas as pd

from idealobs.dashboard.charts.figures.arms import ArmTable
from idealobs.dashboard.charts.figures.evidence import build_convergence_figures
from idealobs.dashboard.charts.figures.figure import Figure
from idealobs.dashboard.views import columns
from idealobs.dashboard.views.card import FigureGrid
from idealobs.dashboard.views.case import CaseView
from idealobs.dashboard.views.glossary import render_glossary
from idealobs.dashboard.views.html import HtmlPane, render_badge, render_paragraph, render_tag
from idealobs.dashboard.views.selection import Selection
from idealobs.dashboard.views.selectors import ArmSelector
from idealobs.dashboard.views.study_view import StudyView
from idealobs.dashboard.views.table import TableCard
from idealobs.studies.handle import Handle
from idealobs.studies.score_table import ScoreTable
from idealobs.studies.store.snapshot import Snapshot
from idealobs.studies.summary import list_flagged_cases


class _Details(NamedTuple):
    figures: list[Figure]
    flagged: pd.DataFrame
    arm_label: str


class DiagnosticsView(StudyView[_Details]):
    def __init__(self, handle: Handle, selection: Selection | None = None) -> None:
        super().__init__(handle, selection)
        self._selector = ArmSelector(self.selection, self._handle_selection_change)
        self.convergence, self.case = FigureGrid(eager=2), CaseView(handle)
        self.checks = TableCard(
            "checks",
            "The checks so far",
            "H0 is without the signal and H1 with it. Checks that are too noisy to tell by are not judged.",
        )
        self.flagged = TableCard("flagged-cases", "Flagged cases", "Watch one below to see what went wrong.")
        self._audit = TableCard(
            "audit",
            "Against a start at the truth",
            "Some cases, scored again by a chain that starts at the true object. The two should agree.",
        )
        self._seeds = TableCard(
            "chain-seeds", "From one chain seed to another", "The same images, scored by other chains."
        )
        self._body[:] = [
            *(self._selector, self.convergence, self.checks, self._audit, self._seeds),
            *(self.flagged, self.case, HtmlPane(render_glossary())),
        ]
        self._layout[:] = [self._headline, self._failure, self._body]

    def refresh_view(self, snapshot: Snapshot) -> None:
        super().refresh_view(snapshot)
        self.case.poll_inspection()

    def close(self) -> None:
        super().close()
        self.case.cancel_inspection()

    def _show_summary(self, arms: ArmTable) -> None:
        self._selector.set_options(arms, arms.filter_arms({}))
        arm, summary = self._selector.arm, arms.summary
        row = arms[arm]
        flagged = f"{row['flagged'] or 'none'} of {2 * row['pairs']:,} scores flagged"
        self._headline.set_content(
            render_tag(
                "p", render_badge(row["verdict"] or ""), render_tag("span", flagged, css_class="muted")
            ),
            render_paragraph(arms.format_name(arm), "headline"),
            render_paragraph(row["reason"] or "Only the ideal observer's scores have checks and a verdict."),
        )
        self.checks.show_table(
            summary.checks[summary.checks["arm"] == arm], columns.CHECKS, arms.format_name(arm)
        )
        design = columns.build_design_columns(arms.keys, arms.units)
        self._audit.show_table(summary.audit, {**design, **columns.AUDIT})
        self._seeds.show_table(summary.chain_seeds, {**design, **columns.SPREADS})
        self.case.set_arm(arms, arm)

    def _create_details_task(self, arms: ArmTable) -> Callable[[ScoreTable], _Details]:
        arm = self._selector.arm
        return lambda scores: _Details(
            list(build_convergence_figures(arms, scores, arm)),
            list_flagged_cases(scores, arm),
            arms.format_name(arm),
        )

    def _show_details(self, details: _Details) -> None:
        self.convergence.show_figures(details.figures)
        self.flagged.show_table(details.flagged, columns.FLAGGED, details.arm_label)
