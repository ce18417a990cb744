"""Slow tasks of a view, run outside the event loop."""

import asyncio
import logging
import time
from collections.abc import Callable
from functools import partial
from typing import Generic, TypeVar

import panel as pn

from idealobs.studies.errors import InputError

logger = logging.getLogger(__name__)

Result = TypeVar("Result")

_COOLDOWN_PER_TASK_SECOND = 10
_MIN_COOLDOWN_SECONDS = 1.5


def format_user_error(error: Exception, previous_message: str = "") -> str:
    """Return the message to show for `error`. Log an internal error unless it repeats `previous_message`."""
    if isinstance(error, InputError):
        return str(error)
    message = f"Internal error ({type(error).__name__}: {error}). The server's log has details."
    if message != previous_message:
        logger.error("Unhandled error while rendering a page.", exc_info=error)
    return message


class BackgroundTaskRunner(Generic[Result]):
    """Runs one task at a time in a thread. A newer pending task replaces an older one."""

    def __init__(self, on_result: Callable[[Result], None], on_error: Callable[[str], None]) -> None:
        self._on_result, self._on_error = on_result, on_error
        self._pending_task: Callable[[], Result] | None = None
        self._is_running = False
        self._cooldown_deadline = 0.0

    @property
    def is_cooldown_elapsed(self) -> bool:
        """Whether an automatic refresh may start. The cooldown leaves CPU time for running studies."""
        return not self._is_running and time.monotonic() >= self._cooldown_deadline

    def submit_task(self, task: Callable[[], Result]) -> None:
        self._pending_task = task
        if not self._is_running:
            self._is_running = True
            pn.state.execute(self._run_pending_tasks)

    async def _run_pending_tasks(self) -> None:
        try:
            while task := self._pending_task:
                self._pending_task, start_time = None, time.monotonic()
                callback = await asyncio.to_thread(self._run_task, task)
                cooldown_seconds = _COOLDOWN_PER_TASK_SECOND * (time.monotonic() - start_time)
                self._cooldown_deadline = time.monotonic() + max(cooldown_seconds, _MIN_COOLDOWN_SECONDS)
                if self._pending_task is None:
                    pn.state.execute(pn.io.hold()(callback), schedule=True)  # Holds the document lock.
        finally:
            self._is_running = False

    def _run_task(self, task: Callable[[], Result]) -> Callable[[], None]:
        try:
            return partial(self._on_result, task())
        except Exception as error:
            return partial(self._on_error, format_user_error(error))
