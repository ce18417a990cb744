"""The handle through which one stored study is read and controlled."""

import getpass
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass, field

import pandas as pd
from numpy.typing import ArrayLike

from idealobs.studies.control_characters import reject_control_characters
from idealobs.studies.errors import InputError, PermissionDeniedError, StudyFailed, attach_error_source
from idealobs.studies.execution import interactive_tasks
from idealobs.studies.execution.batch_scorer import BatchScorer
from idealobs.studies.execution.runner import Runner, check_score_version, is_outdated
from idealobs.studies.fisher_forecast import compute_forecast
from idealobs.studies.limits import DEFAULT_PATIENT_COUNT, Limit
from idealobs.studies.models.base import Arm, Inspection, LabeledImage
from idealobs.studies.score_table import ScoreTable, deserialize_arm
from idealobs.studies.spec.study import Study
from idealobs.studies.store.array_store import ArrayStore
from idealobs.studies.store.snapshot import Snapshot, State, StudyRecord
from idealobs.studies.summary import Summary, add_external_scores, compute_summary

_MAX_POLL_DELAY_SECONDS = 0.3


@dataclass(frozen=True)
class User:
    """The user who issues a command; by default the operating system account."""

    name: str = field(default_factory=getpass.getuser)
    admin: bool = True

    def can_edit_study(self, record: StudyRecord) -> bool:
        return self.admin or record.is_owned_by(self.name)


class InspectionTask:
    """One case being scored on the cluster. Poll `latest`; `finished` is a future that can be cancelled."""

    def __init__(self, runner: Runner, user: User, system: BatchScorer, case: int, arm: Arm) -> None:
        self.latest: Inspection | None = None
        self.finished: Future[None] = runner.submit_coroutine(
            interactive_tasks.inspect_case(runner.executor, user.name, system, case, arm, self._set_latest)
        )

    def _set_latest(self, inspection: Inspection) -> None:
        self.latest = inspection


class Handle:
    """Reads and controls one study. The runner owns the study, so discarding a handle does not stop it."""

    def __init__(self, study_id: str, runner: Runner, user: User) -> None:
        self.id = study_id
        self._runner, self._store, self._user = runner, runner.store, user

    def __repr__(self) -> str:
        record = self.listing()
        return f"<study {self.id}, {record.state} at {record.pairs_done} pairs. {record.headline}>"

    def listing(self) -> StudyRecord:
        """Return the state and progress, which are cheaper to read than a snapshot."""
        return self._store.get_study_record(self.id)

    def snapshot(self) -> Snapshot:
        """Return the state, the study and its current summary."""
        return self._store.get_snapshot(self.id)

    @property
    def study(self) -> Study:
        return self._store.get_study(self.id)

    @property
    def summary(self) -> Summary:
        """The current headline, notes and result tables."""
        if (summary := self.snapshot().summary) is None:
            raise InputError(f"Study {self.id} has no scores yet.")
        return summary

    @property
    def results(self) -> pd.DataFrame:
        """One row for each arm, with its AUC and interval."""
        return self.summary.arms.copy()

    def scores(self) -> ScoreTable:
        """Return every arm's score for each case."""
        return self._store.get_score_table(self.id)

    def compare(
        self,
        scores: ArrayLike,
        name: str = "yours",
        system: str | int = 0,
        *,
        locations: ArrayLike | None = None,
    ) -> pd.DataFrame:
        """Return your observer's AUC, efficiency and paired difference from the ideal observer, as one row.

        `scores` has one number for each case that `simulate` gives, higher for signal-present. `system` is
        a name or, in a sweep, an index into `study.points`. `locations`, your observer's location index for
        each case, adds its LROC area and `lroc_difference` from the ideal observer, with their intervals.
        """
        reject_control_characters(name)
        if "ideal" not in self.study.observers:
            raise InputError('There is no ideal observer to compare with; add "ideal" to the observers.')
        summary = compute_summary(add_external_scores(self.scores(), scores, name, system, locations))
        measured = summary.arms[["arm", "pairs", "auc", "auc_low", "auc_high"]]
        if summary.localization:
            differences = summary.localization["lroc_rivals"].set_index("arm")[["difference", "low", "high"]]
            differences.columns = pd.Index(["lroc_difference", "lroc_difference_low", "lroc_difference_high"])
            measured = measured.join(summary.arms.filter(regex="^(lroc_auc|localized)")).join(
                differences, on="arm"
            )
        return summary.rivals[summary.rivals["observer"] == name].merge(measured, on="arm")

    def start_saturation_forecast(self) -> Future[pd.DataFrame] | None:
        """Start the forecast, which gives the dose and the severity for `comparison.target_auc`.

        Returns None unless the study has ended with an AUC too near 1 to rank designs. The future raises
        `InputError` if the study has no forecast.
        """
        snapshot, runner = self.snapshot(), self._runner
        if not snapshot.has_ended_saturated:
            return None
        return runner.submit_coroutine(
            compute_forecast(
                runner.executor, self._user.name, snapshot.study, self.arrays, DEFAULT_PATIENT_COUNT
            )
        )

    def preview_point(self, point: int) -> Sequence[LabeledImage]:
        """Return an example object, image and signal. `point` indexes `study.points`."""
        return self._create_scorers(point)[0].model.render_preview()

    @property
    def arrays(self) -> ArrayStore:
        """The store of the study's imported arrays and cached artifacts."""
        return self._store.home.arrays

    @property
    def is_outdated(self) -> bool:
        """Whether the scores have another score version, which makes the study read-only."""
        return is_outdated(self.listing())

    @property
    def is_editable(self) -> bool:
        return self._user.can_edit_study(self.listing())

    @property
    def is_running_locally(self) -> bool:
        """Whether this process holds the study's lock."""
        return self._runner.holds_lock(self.id)

    def follow(self, seconds: float = 0.1) -> Iterator[StudyRecord]:
        """Yield the study's record every `seconds` until it is no longer running."""
        while (record := self.listing()).state is State.RUNNING or self.is_running_locally:
            yield record
            time.sleep(seconds)
        yield self.listing()

    def wait(self) -> "Handle":
        """Block until the study is no longer running. Raises `StudyFailed` if it or its runner failed."""
        start_time = time.monotonic()
        for record in self.follow(0.05):
            if record.state is State.RUNNING:  # Poll a long study less often, to save CPU time.
                time.sleep(min((time.monotonic() - start_time) / 50, _MAX_POLL_DELAY_SECONDS))
        if record.state is State.FAILED:
            raise StudyFailed(record.failure)
        if record.state is State.INTERRUPTED:
            raise StudyFailed(f"The process that ran study {self.id} has exited; resume the study.")
        return self

    @contextmanager
    def pause_on_interrupt(self) -> Iterator[None]:
        """Pause the study on `KeyboardInterrupt` if this process is running it."""
        try:
            yield
        except KeyboardInterrupt:
            if self.is_running_locally:
                self.pause()
            raise

    def inspect(self, point: int, case: int, arm: int | None = None) -> InspectionTask:
        """Score one case again on the cluster, with its traces.

        `point` indexes `study.points`. `arm` is a value of the `arm` column of `results` at that point; by
        default it is the point's first observer and protocol, at the largest database size.
        """
        check_score_version(self.listing())
        case_count = 2 * self.study.pairs
        if not 0 <= case < case_count:
            raise InputError(f"There is no case {case}; choose from 0 to {case_count - 1}.")
        scorers, selected_arm = self._create_scorers(point), self._get_arm(point, arm)
        scorer = next(scorer for scorer in scorers if selected_arm in scorer.arms)
        return InspectionTask(self._runner, self._user, scorer, case, selected_arm)

    def pause(self) -> None:
        self._request_state(State.PAUSED)

    def stop(self) -> None:
        """End the study, and keep its scores."""
        self._request_state(State.STOPPED)

    def resume(self) -> None:
        self._check_editable()
        check_queue_limit(self._runner, self.listing().owner, self.id)
        self._runner.start_study(self.id)

    def extend(self, pairs: int) -> None:
        """Raise the target to `pairs` and remove any precision target. No case is scored again.

        Raises `InputError` unless `pairs` exceeds the pairs scored and, for a study that is neither finished
        nor stopped, reaches its target.
        """
        self._check_editable()
        record = self.listing()
        check_score_version(record)
        Limit.PAIRS.check_amount(pairs)
        pairs = Study.from_stored_dict(self.study.to_dict() | {"pairs": pairs}).pairs
        Limit.SCORES.check_amount(2 * pairs * len(self._store.results.get_layout(self.id).arms))
        check_queue_limit(self._runner, record.owner, self.id)
        self._store.extend_study(self.id, pairs)
        self._runner.start_study(self.id)

    def describe(self, *, name: str | None = None, notes: str | None = None) -> None:
        """Rename the study, or change its notes."""
        self._check_editable()
        changes = {key: text for key, text in {"name": name, "notes": notes}.items() if text is not None}
        with attach_error_source():
            for key, text in changes.items():
                reject_control_characters(text, key, multiline=key == "notes")
        Study.from_stored_dict(self.study.to_dict() | changes)  # Validates the lengths.
        self._store.update_metadata(self.id, name, notes)

    def delete(self) -> None:
        self._check_editable()
        self._store.delete_study(self.id)
        self._runner.request_poll()

    def _create_scorers(self, point: int) -> list[BatchScorer]:
        if not 0 <= point < len(points := self.study.points):
            raise InputError(f"There is no point {point}; choose from 0 to {len(points) - 1}.")
        return [BatchScorer(stream, self.arrays) for stream in points[point].study.case_streams]

    def _get_arm(self, point: int, index: int | None) -> Arm:
        arms = {
            row_index: deserialize_arm(row)
            for row_index, row in enumerate(self._store.results.get_layout(self.id).arms)
            if row["point"] == point
        }
        if index is None:
            protocol = arms[min(arms)].protocol
            same_protocol = (arm for arm in arms.values() if arm.protocol == protocol)
            return max(same_protocol, key=lambda arm: arm.database_size or 0)
        if index not in arms:
            raise InputError(f"Point {point} has no arm {index}; choose from {min(arms)} to {max(arms)}.")
        return arms[index]

    def _request_state(self, state: State) -> None:
        self._check_editable()
        self._store.request_state(self.id, state)
        self._runner.request_poll()

    def _check_editable(self) -> None:
        if not self.is_editable:
            raise PermissionDeniedError(
                f"Only {self.listing().owner} or an admin can change this study; clone it instead."
            )


def check_queue_limit(runner: Runner, owner: str, study_id: str = "") -> None:
    """Raise if starting `study_id` would exceed `owner`'s limit on running studies."""
    others = [
        record
        for record in runner.store.list_study_records()
        if record.is_owned_by(owner) and record.id != study_id
    ]
    Limit.QUEUED_STUDIES.check_amount(1 + sum(record.state is State.RUNNING for record in others))
