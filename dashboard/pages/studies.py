"""The Studies page: a searchable, paginated list of studies."""

import logging
from asyncio import Task, create_task, to_thread
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, lru_cache
from math import ceil
from typing import NamedTuple

from markupsafe import Markup

from idealobs.dashboard.pages.commands import CommandPage
from idealobs.dashboard.pages.page import Parameters, SessionContext
from idealobs.dashboard.pages.template import TEMPLATES, format_age
from idealobs.studies.errors import InputError
from idealobs.studies.execution.plan import Plan
from idealobs.studies.spec.files import list_presets
from idealobs.studies.spec.study import Study
from idealobs.studies.store.snapshot import StudyRecord

PAGE_SIZE = 20


class SearchResults(NamedTuple):
    """One page of matching studies, each with its allowed commands."""

    rows: list[tuple[StudyRecord, tuple[str, ...]]]
    offset: int
    match_count: int
    total_count: int


class StudiesPage(CommandPage):
    template_name, title = "studies.html", "Studies"
    poll_milliseconds = 1200  # It is the page that many tabs leave open, and each change resends its table.

    def __init__(self, context: SessionContext, parameters: Parameters) -> None:
        super().__init__(context)
        self.search = " ".join(parameters.get("search", ()))
        self.selected_ids = list(dict.fromkeys(parameters.get("selected", ())))
        self.results = SearchResults([], 0, 0, 0)
        self.presets: dict[str, Study] = {}
        self._page_index = 0
        self.preset_seconds: dict[str, float] = {}
        self._preset_plans: dict[str, Plan] = {}
        self._estimate_task: Task[None] | None = None

    async def load_data(self) -> None:
        self.results = self._search_studies(await self.list_records(), self.search, self._page_index)
        if not self.results.total_count:
            self.presets = await to_thread(load_presets)
            if self._estimate_task is None or self._estimate_task.done():
                self._estimate_task = create_task(to_thread(self._estimate_presets))

    def _estimate_presets(self) -> None:
        """Update `preset_seconds`. Runs in the background, since planning first imports each model."""
        for key, study in self.presets.items():
            with suppress(InputError):  # Running the preset reports the error.
                if key not in self._preset_plans:
                    self._preset_plans[key] = self.workspace.plan_study(study)
                self.preset_seconds[key] = self.workspace.estimate_resources(self._preset_plans[key]).seconds

    def render_row(self, record: StudyRecord, commands: tuple[str, ...]) -> Markup:
        return _render_row(record, commands, record.id in self.selected_ids, format_age(record.created))

    def _search_studies(self, records: Sequence[StudyRecord], search: str, page_index: int) -> SearchResults:
        matching = [record for record in records if not search or matches_search(record, search)]
        offset = PAGE_SIZE * max(min(page_index, ceil(len(matching) / PAGE_SIZE) - 1), 0)
        rows = [
            (record, self.get_allowed_commands(record)) for record in matching[offset : offset + PAGE_SIZE]
        ]
        return SearchResults(rows, offset, len(matching), len(records))

    def get_url_parameters(self) -> Parameters:
        return {"search": [self.search] if self.search else [], "selected": self.selected_ids}

    async def handle_search(self, value: str) -> None:
        self.search, self._page_index = value, 0

    async def handle_change_page(self, step: str) -> None:
        self._page_index = self.results.offset // PAGE_SIZE + int(step)

    async def handle_select(self, study: str, value: bool) -> None:
        self.selected_ids = [other for other in self.selected_ids if other != study] + [study] * value

    async def handle_delete(self, study: str) -> None:
        await super().handle_delete(study)
        await self.handle_select(study, False)

    async def handle_run(self, preset: str) -> None:
        await self.submit_study(self.presets[preset])


@lru_cache(maxsize=10 * PAGE_SIZE)
def _render_row(record: StudyRecord, commands: tuple[str, ...], is_selected: bool, age: str) -> Markup:
    """Cached, since every open tab polls for the same rows and few of them change."""
    template = TEMPLATES.get_template("study_row.html")
    return Markup(template.render(record=record, commands=commands, is_selected=is_selected, age=age))


def matches_search(record: StudyRecord, search: str) -> bool:
    """Return whether each word of `search` occurs in a text field of `record`, ignoring case."""
    texts = (
        record.name,
        record.notes,
        record.owner,
        record.state,
        record.kind,
        record.headline,
        record.id,
    )
    return all(any(term in text.casefold() for text in texts) for term in search.casefold().split())


@cache
def load_presets() -> dict[str, Study]:
    """Return the preset studies by name, with `three_collimators` first."""
    studies = {}
    for name, path in sorted(list_presets().items(), key=lambda item: item[0] != "three_collimators"):
        try:
            studies[name] = Study.load(path)
        except InputError as error:  # A broken plug-in must not hide the other presets.
            logging.getLogger(__name__).warning("Skipping the preset %s: %s", name, error)
    return studies
