"""The Python API. These names are imported from `idealobs.studies`."""

import concurrent.futures.thread  # noqa: F401  Its exit hook must be registered before ours, to run after it.
import threading
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from functools import cache
from math import prod
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
from distributed import Client
from numpy.typing import ArrayLike

from idealobs.studies.errors import InputError
from idealobs.studies.execution.dask.cluster import Cluster
from idealobs.studies.execution.in_process import build_artifacts_in_process
from idealobs.studies.execution.runner import Runner
from idealobs.studies.handle import Handle
from idealobs.studies.limits import DEFAULT_PATIENT_COUNT, Limit
from idealobs.studies.models.base import Cases
from idealobs.studies.spec.study import Study
from idealobs.studies.store.data_directory import DataDirectory
from idealobs.studies.store.store import Store
from idealobs.studies.workspace import Workspace

if TYPE_CHECKING:
    from idealobs.engine.parametric.user_model import ParametricModel

StudySource = Study | Mapping[str, Any] | str | Path
"""A study, the tables of a study file, its path, or a preset's name."""


def run(
    study: StudySource,
    *,
    pairs: int | None = None,
    fresh: bool = False,
    wait: bool = True,
    workers: int | None = None,
    client: Client | None = None,
) -> Handle:
    """Run a study and return its handle, whose `results` has one row for each arm. Ctrl-C pauses it.

    Parameters
    ----------
    study
        A `Study`, the tables of a study file, its path, or a preset's name.
    pairs
        Overrides the study's `pairs`.
    fresh
        Start a new study. By default your newest stored study with the same settings is continued.
    wait
        If false, return immediately and run in the background.
    workers, client
        The number of local worker processes (by default one per core), or your own Dask client.
    """
    study = _load_study(study)
    if pairs is not None:
        study = study.replace({"pairs": pairs})
    handle = _open_workspace(workers, client).submit_study(study, fresh=fresh)
    with handle.pause_on_interrupt():
        return handle.wait() if wait else handle


def open_study(study_id: str, *, workers: int | None = None, client: Client | None = None) -> Handle:
    """Return a stored study's handle. `workers` and `client` apply if you resume or extend it."""
    return _open_workspace(workers, client).open_study(study_id)


def list_studies() -> pd.DataFrame:
    """Return one row for each stored study, the newest first."""
    columns = ["id", "name", "owner", "created", "state", "pairs", "pairs_done", "headline"]
    table = pd.DataFrame(
        [asdict(record) for record in _open_workspace().list_study_records()], columns=columns
    )
    return table.assign(
        created=pd.to_datetime(table["created"], unit="s", utc=True), state=table["state"].map(str)
    )


def forecast(
    study: StudySource,
    *,
    patients: int = DEFAULT_PATIENT_COUNT,
    workers: int | None = None,
    client: Client | None = None,
) -> pd.DataFrame:
    """Return the Fisher forecast of a study of generated torsos, an approximation of its ideal observer.

    Each point has one row: `system`, the swept keys, `auc`, `detectability`, and the
    `dose_factor_for_target` and `severity_for_target` that reach `comparison.target_auc` (NaN if none does).
    Each estimate is followed by its standard error and 95% interval from the sample of `patients`, such as
    `auc_error`, `auc_low` and `auc_high`. `rank` orders the designs of each condition by detectability, and
    `tied` marks the first, and those that a paired test does not separate from it.
    `study`, `workers` and `client` are as in `run`.
    """
    future = _open_workspace(workers, client).start_forecast(_load_study(study), patients)
    try:
        return future.result()
    finally:
        future.cancel()


def build_parametric_study(models: Mapping[str, "ParametricModel"], **settings: Any) -> Study:
    """Store `models`, keyed by system name, and return the study that compares them.

    `settings` are top-level keys of a study file, such as `pairs`.
    """
    from idealobs.studies.models.parametric.storage import store_model  # It imports the engine's kernels.

    arrays = DataDirectory().arrays
    systems = [{"name": name, "code": store_model(model, arrays)} for name, model in models.items()]
    return Study.from_dict({**settings, "background": {"kind": "parametric"}, "systems": systems})


def score(
    study: StudySource,
    images: ArrayLike,
    system: str | None = None,
    *,
    seed: int = 0,
    workers: int | None = None,
    client: Client | None = None,
) -> pd.DataFrame:
    """Return the ideal observer's `log_ratio`, `standard_error` and `flag` for each image.

    Parameters
    ----------
    images
        One image of the system's shape, or a stack of shape (image_count, *image_shape).
    system
        The name of the system that made the images; optional if the study has only one.
    seed
        Selects other random streams for the samplers. The model is unchanged.
    study, workers, client
        As in `run`.
    """
    workspace = _open_workspace(workers, client)
    return workspace.score_images(workspace.get_scorer(_load_study(study), system), images, seed)


def simulate(
    study: StudySource,
    system: str | None = None,
    cases: range | None = None,
    *,
    training: bool | None = None,
    exclude_anatomies: Iterable[int] | None = None,
) -> Cases:
    """Return the images that a study's observers score, or training images, simulated in this process.

    Parameters
    ----------
    cases
        Even cases are signal-absent and odd ones signal-present. By default all of the study's or, for
        training, as many from beyond them.
    training
        Whether the patients must differ from the study's. By default, true if `exclude_anatomies` is given
        or, except for an imported pool, if `cases` starts beyond the study's cases.
    exclude_anatomies
        Draw training patients from the pool without these anatomy indices, for cross-fitting. An imported
        pool has no other training patients.
    """
    study = _load_study(study)
    case_count, excluded = 2 * study.pairs, None if exclude_anatomies is None else list(exclude_anatomies)
    if excluded is not None:
        if training is False:
            raise InputError("exclude_anatomies selects training patients; remove it or training=False.")
        training = True
    if cases is None:
        cases = range(case_count, 2 * case_count) if training else range(case_count)
    if not isinstance(cases, range) or not cases or cases.start < 0 or cases.step != 1:
        raise InputError(f"cases must be a non-empty range with start >= 0 and step 1, got {cases!r}.")
    if training and cases.start < case_count:
        raise InputError(f"training cases must lie beyond the study's; start cases at {case_count}.")
    model = _open_workspace().get_scorer(study, system).model
    Limit.DATABASE_BYTES.check_amount(3 * 8 * len(cases) * prod(model.image_shape))
    build_artifacts_in_process(model.get_dependencies(), model.arrays)
    if training is False or cases.start < case_count:
        return model.simulate_cases(cases)
    if training is None and not model.has_training_cases:
        warnings.warn(
            "an imported pool has no other anatomies, so these cases share the study's patients, and an "
            "observer trained on them gets too high an AUC; cross-fit with exclude_anatomies.",
            stacklevel=2,
        )
        return model.simulate_cases(cases)
    return model.simulate_training(cases, excluded)


def _load_study(study: StudySource) -> Study:
    if isinstance(study, Mapping):
        return Study.from_dict(study)
    return study if isinstance(study, Study) else Study.load(study)


def _open_workspace(workers: int | None = None, client: Client | None = None) -> Workspace:
    if client is None:
        return Workspace(_get_runner(DataDirectory(), Cluster(workers)))
    if client.scheduler is None:
        raise InputError("client is closed; create a new Dask client.")
    return Workspace(
        _get_runner(DataDirectory(), Cluster(workers, client.scheduler.address, client.security))
    )


@cache
def _get_runner(home: DataDirectory, cluster: Cluster) -> Runner:
    runner = Runner(Store(home), cluster)
    # Closing needs thread pools, which are shut by the time that `atexit` runs its hooks.
    threading._register_atexit(runner.close)  # type: ignore[attr-defined]
    return runner
