"""Score tables with known AUCs: a normal log likelihood ratio is N(-+ d^2 / 2, d^2)."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import ndtri

from idealobs.engine.array_types import Float64Array
from idealobs.engine.scores import Scores
from idealobs.studies.models.anatomy.spec.study import AnatomyStudy
from idealobs.studies.models.base import Arm
from idealobs.studies.models.lumpy.spec import LumpyStudy
from idealobs.studies.score_table import ScoreTable, serialize_arm

IDEAL = Arm("ideal", true_ratio=True)


def compute_true_detectability(auc: ArrayLike) -> Float64Array:
    return np.sqrt(2) * ndtri(auc)


def simulate_log_ratios(aucs: ArrayLike, pair_count: int, seed: int = 0, shared: float = 0.0) -> Float64Array:
    """Return scores of shape (len(aucs), 2 * pair_count), with correlation `shared` between rows."""
    rng = np.random.default_rng(seed)
    d = compute_true_detectability(np.atleast_1d(aucs))[:, None]
    noise = np.sqrt(1 - shared) * rng.normal(size=(len(d), 2 * pair_count))
    noise += np.sqrt(shared) * rng.normal(size=2 * pair_count)
    return d * noise + np.tile([-0.5, 0.5], pair_count) * d**2


def make_score_table(
    rows: Sequence[Any], values: Float64Array, errors: ArrayLike = 0.0, flags: ArrayLike = 0, **settings: Any
) -> ScoreTable:
    """Build a table from `rows`: one (system name, `Arm`, optional swept values) per row of `values`."""
    rows = [(system, arm, swept[0] if swept else {}) for system, arm, *swept in rows]
    points = {}
    arms = pd.DataFrame(
        {"point": points.setdefault((system, *swept.values()), len(points)), "system": system}
        | serialize_arm(arm)
        | swept
        for system, arm, swept in rows
    ).astype({"database_size": "Int64"})
    # The sweep's keys take their roles from a real spec, and only the lumpy spec has `systems.height`.
    is_lumpy = "systems.height" in rows[0][2]
    system = {} if is_lumpy else {"collimator": "siemens-lehr"}
    study = (LumpyStudy if is_lumpy else AnatomyStudy)(
        background={},
        systems=[{"name": name} | system for name in arms.system.unique()],
        sweep={key: list(dict.fromkeys(swept[key] for _, _, swept in rows)) for key in rows[0][2]},
        **settings,
    )
    scores = Scores(values, np.full(values.shape, errors), np.full(values.shape, flags, np.uint8))
    return ScoreTable(study, arms, scores)


def make_systems_table(
    aucs: Sequence[float], pair_count: int, seed: int = 0, shared: float = 0.0, **settings: Any
) -> ScoreTable:
    """Return a table with one ideal arm for each of `aucs`, for systems S0, S1 and so on."""
    rows = [(f"S{i}", IDEAL) for i in range(len(aucs))]
    return make_score_table(rows, simulate_log_ratios(aucs, pair_count, seed, shared), **settings)


def make_bound_arm(protocol: str, size: int) -> Arm:
    return Arm("ideal", size, protocol, true_ratio=protocol == "matched")
