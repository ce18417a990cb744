"""One user's access to the store and the executor, shared by the pages, the command line and Python."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from idealobs.engine.scores import Flag, LocalizedScores
from idealobs.studies.errors import InputError, attach_error_source
from idealobs.studies.execution import interactive_tasks
from idealobs.studies.execution.batch_scorer import BatchScorer
from idealobs.studies.execution.plan import Plan
from idealobs.studies.execution.resources import Resources, check_disk_space, estimate_resources
from idealobs.studies.execution.runner import Runner
from idealobs.studies.file_access import FileAccess
from idealobs.studies.fisher_forecast import compute_forecast
from idealobs.studies.handle import Handle, User, check_queue_limit
from idealobs.studies.limits import Limit
from idealobs.studies.models.base import FileInspection, LabeledImage
from idealobs.studies.models.registry import get_model_class, get_plugin
from idealobs.studies.spec.section import format_suggestion
from idealobs.studies.spec.study import Study
from idealobs.studies.store.snapshot import State, StudyRecord


@dataclass(frozen=True)
class Workspace:
    runner: Runner
    user: User = field(default_factory=User)
    access: FileAccess = field(default_factory=FileAccess)

    def list_study_records(self, max_age_seconds: float = 0) -> list[StudyRecord]:
        """Return all users' studies, the newest first, as read at most `max_age_seconds` ago."""
        return self.runner.store.list_study_records(max_age_seconds)

    def open_study(self, study_id: str) -> Handle:
        return Handle(self.runner.store.get_study_record(study_id).id, self.runner, self.user)

    def can_edit_study(self, record: StudyRecord) -> bool:
        """Whether this user owns the study of `record`, or is an admin."""
        return self.user.can_edit_study(record)

    def check_path(self, path: Path) -> Path:
        """Return the path to read for `path`. Raises `InputError` if this user may not read it."""
        return self.access.resolve_path(path)

    def preview_imports(self, study: Study) -> tuple[pd.DataFrame, Sequence[LabeledImage], Study]:
        """Read the files that `study` names, and store nothing.

        Returns a table with one row for each array, example images, and the study as an import would
        resolve it.
        """
        with attach_error_source():
            model_class = get_model_class(study.kind)
            return model_class.preview_imports(study, self.runner.store.home.arrays, self.access)

    def inspect_files(self, settings: Mapping[str, Any], base_directory: Path) -> FileInspection | None:
        """Summarize the data files of the incomplete study `settings`, if their model can. Stores nothing."""
        if not (inspector := get_plugin(settings["background"]["kind"]).file_inspector):
            return None
        with attach_error_source():
            inspection: FileInspection | None = resolve_name(inspector)(settings, base_directory, self.access)
        return inspection

    def plan_resolved(self, study: Study) -> Plan:
        """Plan a `study` from `preview_imports` without importing its files, to estimate its run time."""
        return Plan(study, self.runner.store.home.arrays)

    def plan_study(self, study: Study) -> Plan:
        """Import the files that a study names, and plan it. `plan.scorers[i].model` previews a point."""
        arrays = self.runner.store.home.arrays
        with attach_error_source():
            plan = Plan(get_model_class(study.kind).resolve_imports(study, arrays, self.access), arrays)
            Limit.SCORES.check_amount(2 * study.pairs * len(plan.layout.arms), "pairs")
            check_disk_space(plan)
        return plan

    def estimate_resources(self, plan: Plan) -> Resources:
        """Estimate the time, memory and disk space of `plan` on the idle cluster."""
        return estimate_resources(plan, self.runner.executor.expected_thread_count)

    def submit_study(self, study: Study, *, fresh: bool = True) -> Handle:
        """Start a study. Unless `fresh`, continue this user's newest one with the same fingerprint."""
        return self.submit_plan(self.plan_study(study), fresh=fresh)

    def submit_plan(self, plan: Plan, *, fresh: bool = True) -> Handle:
        """As `submit_study`, for a `plan` from `plan_study`."""
        store, study = self.runner.store, plan.study
        version = get_model_class(study.kind).score_version
        earlier = None if fresh else store.find_latest_study(self.user.name, study.fingerprint, version)
        check_queue_limit(self.runner, self.user.name, earlier.id if earlier else "")
        if earlier and _extends_stored_study(study, store.get_study(earlier.id), earlier):
            store.update_settings(study_id := earlier.id, study)
        else:
            study_id = store.create_study(
                study, plan.layout, self.user.name, version, earlier.id if earlier else ""
            )
        self.runner.start_study(study_id)
        return self.open_study(study_id)

    def start_forecast(self, study: Study, patient_count: int) -> Future[pd.DataFrame]:
        """Start the forecast that `api.forecast` describes. Cancelling the future cancels its tasks."""
        runner = self.runner
        return runner.submit_coroutine(
            compute_forecast(runner.executor, self.user.name, study, runner.store.home.arrays, patient_count)
        )

    def get_scorer(self, study: Study, name: str | None) -> BatchScorer:
        """Import the study's files and return the scorer of system `name`, or of its only system."""
        names = [system.name for system in study.systems]
        if name is None and len(names) > 1:
            raise InputError(f"The study has several systems; choose from {', '.join(names)}.")
        if name is not None and name not in names:
            raise InputError(f"The study has no system {name!r}; {format_suggestion(name, names)}")
        if study.sweep:
            raise InputError("A sweep has many designs for each system; write out the one that you mean.")
        return self.plan_study(study).scorers[names.index(name) if name else 0]

    def score_images(
        self,
        system: BatchScorer,
        images: ArrayLike,
        seed: int = 0,
        on_progress: Callable[[float], None] = lambda fraction: None,
    ) -> pd.DataFrame:
        """Return each image's log likelihood ratio, standard error and flag, as `api.score` describes."""
        stack, shape = np.asarray(images), system.model.image_shape
        if stack.dtype.kind not in "biuf":
            raise InputError(f"The images must be an array of real numbers, not of {stack.dtype}.")
        if stack.shape != shape and (stack.shape[1:] != shape or not len(stack)):
            raise InputError(
                f"The images have shape {stack.shape}; give one of shape {shape}, or a stack of them."
            )
        stack = np.ascontiguousarray(stack.reshape(-1, *shape), np.float64)
        system.image_observer.check_images(stack)
        scoring = self.runner.submit_coroutine(
            interactive_tasks.score_images(
                self.runner.executor, self.user.name, system, stack, seed, on_progress
            )
        )
        try:
            scores = scoring.result()
        finally:
            scoring.cancel()
        values, errors, flags = (array[0] for array in scores)
        flag_names = [Flag(int(flag)).format_names() for flag in flags]
        table = pd.DataFrame(
            {"image": range(len(stack)), "log_ratio": values, "standard_error": errors, "flag": flag_names}
        )
        if isinstance(scores, LocalizedScores):
            table["location_index"] = scores.localizations["location"][0].astype(np.int64)
        return table


def _extends_stored_study(study: Study, stored: Study, record: StudyRecord) -> bool:
    """Return whether `study` keeps all of `stored`'s pairs. If not, a new study copies its scores."""
    if study.precision not in (None, stored.precision):
        return False
    return study.pairs >= (stored.pairs if record.state is State.RUNNING else record.pairs_done)
