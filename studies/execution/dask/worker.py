"""The part of the executor that runs on a Dask worker.

A task travels as a pickle that only the worker loads. Only an executor creates these pickles.
"""

import logging
import pickle
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from functools import partial
from typing import Any, NamedTuple

import cloudpickle
from distributed import get_worker

from idealobs.studies.errors import InputError
from idealobs.studies.execution.task_runtime import format_error, run_task
from idealobs.studies.models.registry import get_model_class
from idealobs.studies.store.data_directory import DataDirectory

logger = logging.getLogger("distributed.worker")

_progress_by_key: dict[str, object] = {}


class Success(NamedTuple):
    result: Any


class TaskError(NamedTuple):
    message: str


class MissingArrays(NamedTuple):
    keys: Sequence[str]


class IncompatibleWorker(NamedTuple):
    reason: str


Outcome = Success | TaskError | MissingArrays | IncompatibleWorker | InputError


def create_entry_point() -> Callable[[bytes], tuple[str, bytes | str]]:
    """Return the function that Dask runs. It returns the worker's address and `execute_task`'s result.

    A nested function is pickled by value, so a worker without this module can still load it. That worker
    returns the import error's text instead of a pickle.
    """
    module_name = __name__

    def call_execute_task(pickled_arguments: bytes) -> tuple[str, bytes | str]:
        from importlib import import_module
        from pickle import loads

        from distributed import get_worker

        try:
            module = import_module(module_name)
        except Exception as error:
            return get_worker().address, str(error)
        return get_worker().address, module.execute_task(*loads(pickled_arguments))

    return call_execute_task


def execute_task(
    pickled_task: bytes, input_keys: Sequence[str], model_kind: str | None, score_version: int
) -> bytes:
    """Check the score version and the inputs, run the task, and return a pickled `Outcome`."""
    try:
        outcome = _check_score_version(model_kind, score_version) or _run_pickled_task(
            pickled_task, input_keys
        )
        return bytes(cloudpickle.dumps(outcome))
    except InputError as error:
        return pickle.dumps(error)
    except Exception as error:
        if not isinstance(error, CancelledError):
            logger.warning("An idealobs task failed.", exc_info=True)
        return pickle.dumps(TaskError(format_error(error)))


def get_pickled_progress(key: str) -> bytes:
    return bytes(cloudpickle.dumps(_progress_by_key.get(key)))


def get_score_version(model_kind: str) -> int:
    return get_model_class(model_kind).score_version


def _check_score_version(model_kind: str | None, expected: int) -> IncompatibleWorker | None:
    try:
        if model_kind is None or (actual := get_score_version(model_kind)) == expected:
            return None
    except Exception as error:
        return IncompatibleWorker(f"it cannot load the {model_kind} model ({format_error(error)})")
    return IncompatibleWorker(f"it has {model_kind} score version {actual}, expected {expected}")


def _run_pickled_task(pickled_task: bytes, input_keys: Sequence[str]) -> Outcome:
    arrays = DataDirectory().arrays
    if missing_keys := [key for key in input_keys if key not in arrays]:
        return MissingArrays(missing_keys)
    worker = get_worker()
    key = str(worker.get_current_task())

    def is_cancelled() -> bool:
        # Dask marks a released task but does not interrupt its thread.
        return bool(worker.state.tasks[key].state == "cancelled")

    try:
        on_progress = partial(_progress_by_key.__setitem__, key)
        return Success(run_task(pickle.loads(pickled_task), arrays, is_cancelled, on_progress))
    finally:
        _progress_by_key.pop(key, None)
