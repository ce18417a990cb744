"""The Compare view: the headlines, overlaid AUCs and differing settings of several studies."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import pandas as pd
import panel as pn
import panel_material_ui as pmui

from idealobs.dashboard.charts.auc import select_largest_databases
from idealobs.dashboard.charts.figures.arms import ArmTable
from idealobs.dashboard.charts.figures.comparison import build_comparison_figures, concatenate_studies
from idealobs.dashboard.charts.labels import find_swept_columns, format_series_label, to_records
from idealobs.dashboard.views import columns
from idealobs.dashboard.views.card import CARD_STYLES, FigureGrid, create_stack
from idealobs.dashboard.views.differing_settings import SETTING_COLUMN, find_differing_settings
from idealobs.dashboard.views.html import HtmlPane, join_html, render_badge, render_paragraph
from idealobs.dashboard.views.localization import LROC_AREA_COLUMNS
from idealobs.dashboard.views.selectors import CONTROL_OPTIONS
from idealobs.dashboard.views.table import Column, TableCard, create_text_column, render_table
from idealobs.studies.errors import StudyNotFoundError
from idealobs.studies.spec.formatting import format_list
from idealobs.studies.store.snapshot import Snapshot
from idealobs.studies.workspace import Workspace

_DEFAULT_SERIES = "the ideal AUC, or both bounds"


class CompareView(pn.viewable.Viewer):
    def __init__(self, workspace: Workspace, ids: Sequence[str], series_label: str = "") -> None:
        """`series_label` is the initial observer or protocol filter; empty for the default."""
        super().__init__()  # type: ignore[no-untyped-call]
        self._workspace, self._ids = workspace, list(dict.fromkeys(ids))
        self._revisions: object = None
        self._studies: dict[str, ArmTable] = {}
        self._headlines, self._identical_note = (
            HtmlPane(styles=CARD_STYLES | {"overflow-x": "auto"}, margin=(16, 0, 0, 0)),
            HtmlPane(),
        )
        self._exclusion_note = HtmlPane()
        self._series_select = pmui.Select(
            label="Observer or protocol", options=[_DEFAULT_SERIES], width=280, **CONTROL_OPTIONS
        )
        self._series_select.param.watch(lambda event: self._show_arms(), "value")
        self.charts = FigureGrid(basis_px=720, eager=1)
        self.arms = TableCard("compared-arms", "The arms in the chart")
        self.settings = TableCard("differing-settings", "Settings that differ")
        self._layout = create_stack(
            self._headlines,
            self._series_select,
            self._exclusion_note,
            self.charts,
            self._identical_note,
            self.settings,
            self.arms,
        )
        self.refresh_studies()
        if series_label in self._series_select.options:
            self._series_select.value = series_label

    @property
    def series_label(self) -> str:
        """The selected observer or protocol; empty for the default."""
        return "" if self._series_select.value == _DEFAULT_SERIES else str(self._series_select.value)

    def refresh_studies(self) -> None:
        """Read each study's snapshot, and redraw if any revision has changed."""
        snapshots = _index_by_unique_name(list(self._read_snapshots()))
        revisions = [(name, snapshot.revision, snapshot.pairs) for name, snapshot in snapshots.items()]
        if revisions == self._revisions:
            return
        self._revisions = revisions
        self._studies = {
            name: ArmTable(snapshot.study, snapshot.summary)
            for name, snapshot in snapshots.items()
            if snapshot.summary
        }
        self._show_headlines(snapshots)
        differing = find_differing_settings({name: snapshot.study for name, snapshot in snapshots.items()})
        self.settings.show_table(differing, {name: create_text_column(name) for name in differing})
        is_identical = differing.empty and len(snapshots) > 1
        self._identical_note.set_content(
            render_paragraph("These studies have the same settings." * is_identical)
        )
        series_labels = dict.fromkeys(
            format_series_label(row) for arms in self._studies.values() for row in to_records(arms.table)
        )
        self._series_select.param.update(
            options=[_DEFAULT_SERIES, *series_labels], visible=len(series_labels) > 1
        )
        self._show_arms()

    def _read_snapshots(self) -> Iterator[Snapshot]:
        for study_id in self._ids:
            try:
                yield self._workspace.open_study(study_id).snapshot()
            except StudyNotFoundError:
                continue

    def _show_headlines(self, snapshots: Mapping[str, Snapshot]) -> None:
        records = [
            {
                "study": name,
                "answer": snapshot.headline,
                "verdict": snapshot.summary.verdict if snapshot.summary else "",
            }
            for name, snapshot in snapshots.items()
        ]
        answer = Column(
            lambda row: join_html(render_badge(row["verdict"]), row["answer"] or "No scores yet.")
        )
        missing_count = len(self._ids) - len(snapshots)
        self._headlines.set_content(
            render_table(records, {"Study": create_text_column("study"), "Answer": answer}),
            render_paragraph(
                f"Left out: {missing_count} that no longer exist{'s' * (missing_count == 1)}."
                * bool(missing_count),
                "warning",
            ),
        )

    def _show_arms(self) -> None:
        if not self._studies:
            self.charts.show_figures([])
            self.arms.show_table(pd.DataFrame(), {})
            return
        table = concatenate_studies(self._studies, self.series_label or None)
        excluded = [f"“{name}”" for name in self._studies if name not in set(table["study"])]
        note = f"Left out, with no {self.series_label} arm: {format_list(excluded)}."
        self._exclusion_note.set_content(render_paragraph(note if excluded else "", "warning"))
        units = {key: unit for arms in self._studies.values() for key, unit in arms.units.items()}
        self.charts.show_figures(build_comparison_figures(table, units))
        design = columns.build_design_columns(find_swept_columns(table), units)
        self.arms.show_table(
            select_largest_databases(table),
            {"Study": create_text_column("study"), **design, **columns.ARMS, **LROC_AREA_COLUMNS},
        )

    def __panel__(self) -> pn.viewable.Viewable:
        return self._layout


def _index_by_unique_name(snapshots: Sequence[Snapshot]) -> dict[str, Snapshot]:
    """Return `snapshots` by study name, with the id appended to a duplicate name."""
    counts = Counter([SETTING_COLUMN, *(snapshot.name for snapshot in snapshots)])
    return {
        snapshot.name if counts[snapshot.name] == 1 else f"{snapshot.name} ({snapshot.id})": snapshot
        for snapshot in snapshots
    }
