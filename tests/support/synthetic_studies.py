"""Stored studies with synthetic scores, for testing charts and views without running a model."""

from contextlib import closing, contextmanager

import numpy as np

from idealobs.engine.scores import Flag, Scores
from idealobs.studies.execution.dask.cluster import Cluster
from idealobs.studies.execution.plan import Batch
from idealobs.studies.execution.runner import Runner
from idealobs.studies.store.data_directory import DataDirectory
from idealobs.studies.store.store import Store
from idealobs.studies.summary import compute_summary
from idealobs.studies.workspace import Workspace
from tests.support.page_actions import store_paused_study
from tests.support.synthetic_scores import simulate_log_ratios

LUMPY = {
    "name": "Lumps",
    "pairs": 400,
    "observers": ["ideal", "hotelling"],
    "background": {"kind": "lumpy", "field_of_view": [16, 16], "mean_lumps": 2, "width": 3},
    "ideal": {"method": "metropolis", "iterations": 20_000},
    "systems": [{"name": "A"}, {"name": "B", "width": 2}, {"name": "C", "width": 3}],
}
CARDIAC = {
    "name": "Hearts",
    "pairs": 400,
    "background": {
        "kind": "anatomy",
        "anatomies": 1000,
        "database_sizes": [10, 100, 1000],
        "protocols": ["pooled", "held_out", "matched"],
    },
    "systems": [
        {"name": "LEHR", "collimator": "siemens-lehr"},
        {"name": "LEHS", "collimator": "siemens-lehs"},
    ],
}
ONE_KEY = CARDIAC | {
    "systems": [{"name": "Family", "collimator": {"fwhm_mm": 8, "hole_length_mm": 25}}],
    "sweep": {"systems.collimator.fwhm_mm": [7, 10, 14]},
}
TWO_KEYS = ONE_KEY | {"sweep": {"acquisition.counts": [5000, 10000], **ONE_KEY["sweep"]}}

FLAGGED_CASE = 3


@contextmanager
def create_idle_workspace(directory):
    """Yield a workspace in `directory` whose cluster starts only on demand."""
    with closing(Runner(Store(DataDirectory(directory)), Cluster(1))) as runner:
        yield Workspace(runner)


def create_synthetic_study(workspace, settings, pairs=None, aucs=None):
    """Return a new paused study whose last point is best and whose `FLAGGED_CASE` is flagged.

    `aucs` replaces the true AUC of each arm.
    """
    handle = workspace.open_study(store_paused_study(workspace, settings))
    store = workspace.runner.store
    arms = store.results.get_layout(handle.id).arms
    points = np.array([arm["point"] for arm in arms])
    values = simulate_log_ratios(
        aucs or [_get_true_auc(arm, points.max()) for arm in arms], handle.study.pairs, shared=0.9
    )
    scores = Scores.from_exact_values(values)
    scores.flags[:, FLAGGED_CASE] = Flag.STUCK
    cases = range(values.shape[1])
    store.results.add_batches(
        handle.id,
        [
            (Batch(int(point), cases), Scores(*(part[points == point] for part in scores)))
            for point in set(points)
        ],
    )
    write_partial_summary(workspace, handle, pairs or handle.study.pairs)
    return handle


def write_partial_summary(workspace, handle, pairs):
    """Store the summary of the first `pairs` pairs, as the runner does during a run."""
    results = workspace.runner.store.results
    results.set_summary(handle.id, compute_summary(results.read_score_table(handle.id, handle.study, pairs)))


def _get_true_auc(arm, last_point):
    ideal = 0.72 + 0.16 * arm["point"] / max(last_point, 1)
    if arm["observer"] != "ideal":
        return ideal - 0.1
    return ideal if arm["true_ratio"] else ideal - 0.4 / np.sqrt(arm["database_size"] or np.inf)
