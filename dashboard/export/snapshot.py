"""A consistent snapshot of a study, so that all parts of an export use the same cases."""

import platform
from datetime import UTC, datetime
from importlib.metadata import version
from typing import NamedTuple, Self

from idealobs.dashboard.charts import Figure, standard_figures
from idealobs.dashboard.charts.backends import load_matplotlib
from idealobs.studies.errors import InputError
from idealobs.studies.handle import Handle
from idealobs.studies.score_table import ScoreTable
from idealobs.studies.spec.study import Study
from idealobs.studies.store.snapshot import Snapshot, State
from idealobs.studies.summary import Summary, compute_summary

_LIBRARIES = ("idealobs", "numpy", "scipy", "numba", "llvmlite")
"""The distributions that affect scores."""


class ExportSnapshot(NamedTuple):
    snapshot: Snapshot
    summary: Summary
    scores: ScoreTable
    outdated: bool

    @classmethod
    def from_handle(cls, handle: Handle) -> Self:
        snapshot = handle.snapshot()
        if (summary := snapshot.summary) is None:
            raise InputError(f"Study {handle.id} has no scores yet; let it run, and then export it.")
        scores = handle.scores().take_pairs(summary.pairs)
        if summary.arms["pairs"].max() > summary.pairs:  # The database's arms are ahead of the population's.
            summary = compute_summary(scores)
        return cls(snapshot, summary, scores, handle.is_outdated)

    @property
    def study(self) -> Study:
        """The study with `pairs` set to the pairs scored, so that a rerun reproduces these cases."""
        return self.snapshot.study.model_copy(update={"pairs": self.summary.pairs, "precision": None})

    @property
    def warnings(self) -> list[str]:
        """The warnings for a study that is unfinished or has an outdated score version."""
        snapshot, sentences = self.snapshot, []
        if snapshot.state is not State.FINISHED:
            sentences.append(
                f"This study is not finished ({snapshot.state}): these results are from "
                f"{self.summary.pairs:,} of the {snapshot.pairs:,} pairs that were asked for."
            )
        if self.outdated:
            sentences.append(
                f"Another version of idealobs made these scores (score version {snapshot.score_version}), "
                "so the methods may differ from those described, and a rerun would give other scores."
            )
        return sentences

    @property
    def provenance(self) -> dict[str, str | int]:
        snapshot = self.snapshot
        return {
            "id": snapshot.id,
            "owner": snapshot.owner,
            "state": str(snapshot.state),
            "created": datetime.fromtimestamp(snapshot.created, UTC).isoformat(timespec="seconds"),
            "exported": datetime.now(UTC).isoformat(timespec="seconds"),
            "fingerprint": snapshot.study.fingerprint,
            "score_version": snapshot.score_version,
        }

    def build_figures(self) -> list[Figure]:
        load_matplotlib()
        return standard_figures(self.scores, self.summary)


def get_installed_versions() -> dict[str, str]:
    """Return the versions of `_LIBRARIES` and Python, and the platform."""
    machine = {"python": platform.python_version(), "platform": f"{platform.system()} {platform.machine()}"}
    return {name: version(name) for name in _LIBRARIES} | machine
