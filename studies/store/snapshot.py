"""Immutable views of a study's current state."""

from dataclasses import dataclass
from enum import StrEnum

from idealobs.engine.scores import RunningEstimate
from idealobs.studies.spec.study import Study
from idealobs.studies.summary import Summary


class State(StrEnum):
    """Any process may write the requested state; the runner that holds the study's lock polls it."""

    RUNNING = "running"
    PAUSED = "paused"
    STOPPED = "stopped"
    FINISHED = "finished"
    FAILED = "failed"
    INTERRUPTED = "interrupted"
    """Never stored: the study was running outside the server, and its runner stopped reporting."""


@dataclass(frozen=True)
class ChainProgress:
    """One image's running log likelihood ratio."""

    system: str
    case: int
    estimates: tuple[RunningEstimate, ...]


@dataclass(frozen=True)
class Progress:
    """The runner's latest progress report. Its field names are keys of stored JSON."""

    activity: str = "waiting for its turn"
    fraction: float = 0.0
    seconds_left: float | None = None
    chain: ChainProgress | None = None
    updated: float = 0.0


@dataclass(frozen=True)
class StudyRecord:
    """A study's metadata, state and progress, without its settings and summary."""

    id: str
    name: str
    notes: str
    owner: str
    created: float
    kind: str
    score_version: int
    state: State
    failure: str
    progress: Progress
    pairs: int
    """The target number of pairs."""
    pairs_done: int
    """The pairs in the latest summary."""
    headline: str
    revision: int
    """Changes whenever the summary does."""

    def is_owned_by(self, user_name: str) -> bool:
        """Compare `owner` with `user_name`, ignoring letter case as account names do."""
        return self.owner.lower() == user_name.lower()


@dataclass(frozen=True)
class Snapshot(StudyRecord):
    """A study's record with its settings and current summary."""

    study: Study
    summary: Summary | None
    """None until every system has scored two pairs."""

    @property
    def has_ended_saturated(self) -> bool:
        """Whether the study has finished or stopped with an AUC too near 1 to rank designs."""
        has_ended = self.state in (State.FINISHED, State.STOPPED)
        return has_ended and self.summary is not None and self.summary.is_saturated
