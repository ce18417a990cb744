"""The New study page: the study form and its preview."""

import asyncio
import secrets
from asyncio import to_thread
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import panel as pn
import tomli_w

from idealobs.dashboard.charts import picture
from idealobs.dashboard.pages.drafts import Draft
from idealobs.dashboard.pages.forecast import ForecastPanel
from idealobs.dashboard.pages.form import Form
from idealobs.dashboard.pages.page import Page, Parameters, SessionContext
from idealobs.dashboard.pages.preview import (
    Preview,
    build_import_preview,
    build_inspection_preview,
    build_plan_preview,
)
from idealobs.dashboard.pages.studies import load_presets
from idealobs.dashboard.pages.study_files import (
    locate_data_files,
    read_settings,
    select_data_files,
    select_study_file,
)
from idealobs.dashboard.pages.template import Template
from idealobs.studies.errors import InputError, StudyError, ValidationIssue
from idealobs.studies.execution.resources import Resources
from idealobs.studies.models.base import LabeledImage
from idealobs.studies.models.registry import list_form_templates
from idealobs.studies.spec.study import Study

_DEBOUNCE_SECONDS = 0.12
_MAX_LISTED_DRAFTS = 3
_LAYOUT_CSS = "@media (max-width: 1000px) { :host { display: block !important; } }"
_SIDEBAR_CSS = """
@media (min-width: 1001px) {
  :host { position: sticky; top: 0; flex: 0 0 480px !important; }
  :host { max-height: calc(100vh - 90px); overflow-y: auto; }
}"""
_CHART_STYLES = {"position": "sticky", "bottom": "0", "background": "var(--panel-surface-color)"}


class NewStudyPage(Page):
    template_name, title, section = "new_study.html", "New study", "new"

    def __init__(self, context: SessionContext, start: str = "", clone: str = "", draft_id: str = "") -> None:
        super().__init__(context)
        self.start, self._clone = start, clone
        self._draft_id = draft_id or ("" if start or clone else context.drafts.current_id)
        self._query = ""  # Makes the first refresh write the id of a resumed draft into the URL.
        self._should_prefill = False
        self.starts: dict[str, str] = {}
        self.form: Form | None = None
        self.issues: Sequence[str] = ()
        self.prefill_note = ""
        self.preview = Preview()
        self.forecast = ForecastPanel(self.workspace, self.render_view)
        self.resources: Resources | None = None
        self.upload_status = ""
        self.pending_uploads: dict[int, str] = {}
        """The directory prefix of each selection of files that is queued or in transfer, by upload id."""
        self.enlarged: LabeledImage | None = None
        self._edit_count, self._preview_key = 0, object()
        self._resolved: Study
        self._validation_task: asyncio.Task[None] | None = None
        self._sidebar = Template("preview.html", self.dispatch_action)
        self._chart = pn.Column(styles=_CHART_STYLES)
        side = pn.Column(self._sidebar, self._chart, sizing_mode="stretch_width", stylesheets=[_SIDEBAR_CSS])
        self.view = pn.Row(self.template, side, sizing_mode="stretch_width", stylesheets=[_LAYOUT_CSS])

    @property
    def is_validating(self) -> bool:
        return self._validation_task is not None

    async def load_data(self) -> None:
        if not self.starts:
            presets = await to_thread(load_presets)
            self.starts = {key: study.name for key, study in presets.items()}
            templates = await to_thread(list_form_templates)
            self.starts |= {key: settings["name"] for key, settings in templates.items()}
            if draft := self.context.drafts.open_draft(self._draft_id):
                self.form, self.uploads = draft
            else:
                self._draft_id = ""
                self.form = await to_thread(lambda: Form(self._get_initial_settings(presets)))
            self._schedule_validation()

    def get_url_parameters(self) -> Parameters:
        source = {"draft": self._draft_id} if self._draft_id else {"clone": self._clone, "start": self.start}
        return {"page": ["new"]} | {name: [value] for name, value in source.items() if value}

    def list_recent_drafts(self) -> list[tuple[str, str, bool]]:
        """Return the id and name of the user's latest drafts, and whether each is the open one."""
        drafts = list(self.context.drafts.drafts.items())[-_MAX_LISTED_DRAFTS:]
        return [
            (key, draft.form.root.fields["name"].get_value(), key == self._draft_id) for key, draft in drafts
        ]

    def _get_initial_settings(self, presets: Mapping[str, Study]) -> Mapping[str, Any]:
        if self._clone:
            study = self.workspace.open_study(self._clone).study
            return study.to_dict() | {"name": f"Copy of {study.name}"[:200]}
        if self.start not in self.starts:
            self.start = next(iter(presets))
        return list_form_templates().get(self.start) or presets[self.start].to_dict()

    async def poll_updates(self) -> None:
        """Do nothing: this page changes only in response to user actions."""

    def render_view(self) -> None:
        super().render_view()
        self._sidebar.render_html(page=self)

    def close(self) -> None:
        self.forecast.cancel_forecast()
        if self._validation_task:
            self._validation_task.cancel()

    async def handle_edit(self, field: str, **change: Any) -> None:
        self._update_field(field, "set_input", **change)

    async def handle_add(self, field: str) -> None:
        self._update_field(field, "add_row")

    async def handle_remove(self, field: str, row: str) -> None:
        self._update_field(field, "remove_row", row=row)

    async def handle_begin_upload(self, upload_id: int, names: list[str], field: str = "") -> None:
        """Register a selection of files. Without `field`, it is a study file with its data files."""
        owner = field or secrets.token_hex(8)
        self.pending_uploads[upload_id] = self.uploads.allocate_prefix(owner, names)

    async def handle_end_upload(
        self, upload_id: int, names: list[str], complete: bool, field: str = ""
    ) -> None:
        """After a failed transfer, the field names a file that did not arrive, never the previous file."""
        prefix, self.upload_status = self.pending_uploads.pop(upload_id), ""
        if not complete and self.form and (file := self.form.find_field(field)):
            file.replace_text(prefix + names[-1])

    async def handle_chunk(self, upload_id: int, name: str, offset: int, size: int, data: bytes) -> None:
        self.error_message = self.upload_status = ""
        path = self.pending_uploads[upload_id] + name
        await to_thread(self.uploads.write_chunk, path, offset, size, data)
        if offset + len(data) < size:
            self.upload_status = f"Uploading {name}: {offset / size:.0%}"

    async def handle_attach(self, upload_id: int, field: str, names: list[str]) -> None:
        """Set `field` to the only manifest among `names`, or else the only header or the only file."""
        prefix = self.pending_uploads[upload_id]
        candidates = select_data_files([prefix + name for name in names], self.uploads)
        self._should_prefill = True
        self._update_field(
            field, "replace_text", text=candidates[0] if len(candidates) == 1 else prefix or "./"
        )
        if len(candidates) != 1:
            raise InputError(
                f"{len(names)} files are uploaded; type the name of the one that this key means."
            )

    async def handle_load(self, upload_id: int, names: list[str]) -> None:
        names = [self.pending_uploads[upload_id] + name for name in names]
        path = self.workspace.check_path(self.uploads.get_path(select_study_file(names)))
        form = await to_thread(lambda: Form(read_settings(path)))
        locate_data_files(form.list_file_fields(), path.parent, names, self.uploads)
        self.form, self._draft_id, self._should_prefill, self.prefill_note = form, "", False, ""
        self._save_draft()

    async def handle_save(self) -> None:
        """Download the form as a study file, even if it has errors."""
        settings = self._get_form().get_settings()
        self.send_download(settings.get("name", ""), ".toml", tomli_w.dumps(settings).encode())

    async def handle_run(self) -> None:
        if self.pending_uploads:
            raise InputError("An upload is in progress; press Run when it has finished.")
        with self._capture_issues():
            await self.submit_study(await to_thread(self._get_form().build_study, self.uploads.directory))
            self.context.drafts.current_id = ""

    async def handle_forecast(self) -> None:
        self.forecast.start_forecast()

    async def handle_enlarge(self, gallery: str, index: str) -> None:
        """Toggle the enlarged chart of image `index` in `gallery`."""
        selected = self.preview.galleries[int(gallery)][1][int(index)].image
        self.enlarged = None if selected is self.enlarged else selected
        self.schedule_update(self._show_enlarged_image)

    def _show_enlarged_image(self) -> None:
        charts = [picture(self.enlarged, size=260)] if self.enlarged else []
        self._chart[:] = [pn.pane.HoloViews(chart, linked_axes=False) for chart in charts]

    def _get_form(self) -> Form:
        if self.form is None:
            raise InputError("Choose a preset or load a study file first.")
        return self.form

    def _update_field(self, field_id: str, method: str, **arguments: Any) -> None:
        if self.form and (field := self.form.find_field(field_id)):
            getattr(field, method)(**arguments)
            self._save_draft()

    def _save_draft(self) -> None:
        self.start, self._draft_id = "", self._draft_id or secrets.token_hex(4)
        self.context.drafts.save_draft(self._draft_id, Draft(self._get_form(), self.uploads))
        self._schedule_validation()

    def _schedule_validation(self) -> None:
        self.error_message = ""
        self._edit_count += 1
        if self._validation_task is None:
            self._validation_task = asyncio.create_task(self._validate_until_idle())

    async def _validate_until_idle(self) -> None:
        """Validate the form after each debounced edit, with at most one validation in progress."""
        validated_count = 0
        while validated_count != self._edit_count:
            validated_count = self._edit_count
            await asyncio.sleep(_DEBOUNCE_SECONDS)
            if validated_count == self._edit_count:
                with self.capture_errors(), self._capture_issues():
                    await self._validate_form()
        self._validation_task = None
        self.render_view()

    async def _validate_form(self) -> None:
        form = self._get_form()
        files = [file.text for file in form.list_file_fields() if file.get_value()]
        try:
            await self._preview_study(await to_thread(form.build_study, self.uploads.directory), files)
        except StudyError as error:
            try:
                await self._inspect_files(form, files)
            except StudyError as file_error:
                messages = {issue.message for issue in error.issues}
                new_issues = [issue for issue in file_error.issues if issue.message not in messages]
                raise StudyError([*error.issues, *new_issues]) from None
            raise

    async def _inspect_files(self, form: Form, files: list[str]) -> None:
        """Preview the data `files` of an invalid form. After an upload, also prefill its empty fields."""
        preview_key = (files, self.uploads.completed_count)
        if not files or preview_key == self._preview_key:
            return
        inspection = await to_thread(
            self.workspace.inspect_files, form.get_settings(), self.uploads.directory
        )
        if inspection:
            self._show_preview(await to_thread(build_inspection_preview, inspection), preview_key)
            if self._should_prefill:
                self._should_prefill, self.prefill_note = False, inspection.note
                form.root.prefill_value(inspection.suggested_settings)
                self._save_draft()

    async def _preview_study(self, study: Study, files: list[str]) -> None:
        preview_key = (study.fingerprint, files, self.uploads.completed_count)
        if files:  # `plan_study` would import the files into the store.
            if preview_key != self._preview_key:
                preview, self._resolved = await to_thread(build_import_preview, study, self.workspace)
                self._show_preview(preview, preview_key)
            resolved = await to_thread(self._resolved.replace, {"pairs": study.pairs})
            plan = await to_thread(self.workspace.plan_resolved, resolved)
        else:
            plan = await to_thread(self.workspace.plan_study, study)
        self.resources = await to_thread(self.workspace.estimate_resources, plan)
        self._set_issues(())
        if preview_key != self._preview_key:
            self.render_view()
            self._show_preview(await to_thread(build_plan_preview, plan), preview_key)
        await self.forecast.set_plan(plan)

    def _show_preview(self, preview: Preview, preview_key: object) -> None:
        self.preview, self._preview_key, self.enlarged = preview, preview_key, None
        self.schedule_update(self._show_enlarged_image)

    @contextmanager
    def _capture_issues(self) -> Iterator[None]:
        """Catch validation errors and assign them to their fields."""
        try:
            yield
        except StudyError as error:
            self._set_issues(error.issues)
        except InputError as error:
            self._set_issues([ValidationIssue((), str(error))])

    def _set_issues(self, issues: Sequence[ValidationIssue]) -> None:
        self.issues = self._get_form().assign_errors(
            ValidationIssue(key, self.uploads.strip_directory(message)) for key, message in issues
        )
