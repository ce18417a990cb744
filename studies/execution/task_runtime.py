"""Running one task in the current thread, identically under every executor."""

from collections.abc import Callable
from concurrent.futures import CancelledError
from enum import Enum
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

from idealobs.studies.execution.executor import Result, Task
from idealobs.studies.store.array_store import ArrayStore


class RuntimeActivity(Enum):
    """Progress values that come from `run_task` instead of from the task."""

    COMPILING = "compiling the kernels, which happens only once"


def run_task(
    task: Task[Result],
    arrays: ArrayStore,
    is_cancelled: Callable[[], bool],
    on_progress: Callable[[object], None],
) -> Result:
    """Run `task` to completion, passing each value that it yields to `on_progress`.

    Raises `concurrent.futures.CancelledError` at the first yield after `is_cancelled()` becomes true.
    """
    from numba.core.event import install_listener  # Deferred: importing numba slows the start of a command.

    listener = _define_compile_listener()(on_progress)
    # One BLAS thread, because the rounding of a matrix product depends on how it is partitioned.
    with _get_thread_pool_controller().limit(limits=1), install_listener("numba:compile", listener):
        steps = task(arrays)
        while not is_cancelled():
            try:
                on_progress(next(steps))
            except StopIteration as stop:
                result: Result = stop.value
                return result
    raise CancelledError


def format_error(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"


@cache
def _get_thread_pool_controller() -> Any:
    import scipy.linalg  # noqa: F401  The controller limits only loaded libraries, and kernels use SciPy's BLAS.

    return ThreadpoolController()


@cache
def _define_compile_listener() -> Any:
    from numba.core.event import Listener

    class CompileListener(Listener):  # type: ignore[misc]
        def __init__(self, on_progress: Callable[[object], None]) -> None:
            self._on_progress = on_progress

        def on_start(self, event: object) -> None:
            self._on_progress(RuntimeActivity.COMPILING)

        def on_end(self, event: object) -> None:
            pass

    return CompileListener
