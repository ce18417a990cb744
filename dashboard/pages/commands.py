"""Study commands shared by the Studies page and the study page."""

from asyncio import to_thread
from dataclasses import replace
from typing import NamedTuple

from idealobs.dashboard.pages.page import Page, SessionContext
from idealobs.studies.errors import InputError
from idealobs.studies.execution.runner import is_outdated
from idealobs.studies.spec.study import Study
from idealobs.studies.store.snapshot import State, StudyRecord

_COMMANDS_BY_STATE = {
    State.RUNNING: ("pause", "stop", "extend"),
    State.PAUSED: ("resume", "stop", "extend"),
    State.INTERRUPTED: ("resume", "stop", "extend"),
    State.STOPPED: ("resume", "extend"),
    State.FAILED: ("resume",),
    State.FINISHED: ("extend",),
}


class Dialog(NamedTuple):
    """An open confirmation dialog, with the study record at the time that it opened."""

    command: str
    record: StudyRecord


class CommandPage(Page):
    def __init__(self, context: SessionContext) -> None:
        super().__init__(context)
        self.dialog: Dialog | None = None

    def get_allowed_commands(self, record: StudyRecord) -> tuple[str, ...]:
        """Return the commands that the user may apply to `record` in its current state."""
        outdated = is_outdated(record)
        public_commands = ("rerun", "clone") if outdated else ("clone",)
        if not self.workspace.can_edit_study(record):
            return public_commands
        return (
            *(() if outdated else _COMMANDS_BY_STATE[record.state]),
            *public_commands,
            "describe",
            "delete",
        )

    async def handle_open_dialog(self, command: str, study: str) -> None:
        self.error_message = ""
        self.dialog = Dialog(command, await to_thread(lambda: self.workspace.open_study(study).listing()))

    async def handle_dismiss(self) -> None:
        self.error_message, self.dialog = "", None

    async def handle_pause(self, study: str) -> None:
        await self._execute_command(study, "pause")

    async def handle_resume(self, study: str) -> None:
        await self._execute_command(study, "resume")

    async def handle_stop(self, study: str) -> None:
        await self._execute_command(study, "stop")

    async def handle_extend(self, study: str, pairs: str) -> None:
        if not pairs.isdecimal():
            raise InputError(f"Give a whole number of pairs, not {pairs!r}.")
        await self._execute_command(study, "extend", pairs=int(pairs))

    async def handle_describe(self, study: str, name: str, notes: str) -> None:
        """Save only the edited fields. One that also changed elsewhere needs a second confirmation."""
        current = await to_thread(lambda: self.workspace.open_study(study).listing())
        original = self.dialog.record if self.dialog else current
        changes: dict[str, str] = {}
        for key, text in {"name": name.strip(), "notes": notes}.items():
            original_text, current_text = getattr(original, key), getattr(current, key)
            if text.splitlines() == original_text.splitlines():  # A textarea converts CRLF to LF.
                continue
            if current_text not in (original_text, text):
                self.dialog = Dialog("describe", replace(original, **{key: current_text}))
                raise InputError(
                    f"Since this dialog opened, the {key} changed to “{current_text}”. "
                    "Save again to replace that with your text."
                )
            changes[key] = text
        await self._execute_command(study, "describe", **changes)

    async def handle_delete(self, study: str) -> None:
        await self._execute_command(study, "delete")

    async def handle_rerun(self, study: str) -> None:
        await self.submit_study(
            await to_thread(lambda: Study.from_dict(self.workspace.open_study(study).study.to_dict()))
        )

    async def _execute_command(self, study: str, command: str, **arguments: object) -> None:
        await to_thread(lambda: getattr(self.workspace.open_study(study), command)(**arguments))
        await self.handle_dismiss()
