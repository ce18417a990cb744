"""The Compare page: the list of compared studies above a `CompareView`."""

from collections.abc import Sequence

import panel as pn

from idealobs.dashboard.pages.page import Page, Parameters, SessionContext
from idealobs.dashboard.views.compare import CompareView
from idealobs.studies.store.snapshot import StudyRecord


class ComparePage(Page):
    template_name, title, section = "compare.html", "Compare", "compare"

    def __init__(self, context: SessionContext, ids: Sequence[str], series_label: str) -> None:
        super().__init__(context)
        self.ids = list(dict.fromkeys(ids))
        self.selected: list[StudyRecord] = []
        self.unselected: list[StudyRecord] = []
        self._compare_view: CompareView | None = None
        self._compared_ids: list[str] = []
        self._series_label = series_label
        self.view = self._column = pn.Column(self.template, sizing_mode="stretch_width")

    async def load_data(self) -> None:
        records = {record.id: record for record in await self.list_records()}
        self.selected = [records.pop(study) for study in self.ids if study in records]
        self.unselected = list(records.values())
        self.schedule_update(self._show_comparison)

    def _show_comparison(self) -> None:
        if (ids := [record.id for record in self.selected]) != self._compared_ids:
            self._compare_view = CompareView(self.workspace, ids, self._series_label) if ids else None
            self._compared_ids = ids
            self._column[1:] = [self._compare_view] if ids else []
        if self._compare_view is not None:
            self._compare_view.refresh_studies()

    def get_url_parameters(self) -> Parameters:
        series_label = self._compare_view.series_label if self._compare_view else self._series_label
        return {"compare": [",".join(self.ids)], "series": [series_label] if series_label else []}

    async def handle_add(self, value: str) -> None:
        await self.context.navigate(f"?compare={','.join([*self.ids, value])}")
