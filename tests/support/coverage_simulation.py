"""Coverage and verdict rates over many synthetic studies, for tests and benchmarks."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.optimize import brentq
from scipy.special import ndtr

from idealobs.engine.array_types import Float64Array
from idealobs.engine.roc.auc import auc
from idealobs.engine.roc.log_ratios import build_log_ratios as as_log_ratios
from idealobs.engine.roc.log_ratios import compute_mean_distances, estimate_posterior_auc
from idealobs.engine.roc.paired import compute_differences
from idealobs.engine.scores import Scores
from idealobs.studies.summary import compute_summary, find_stopping_pair_count
from idealobs.studies.summary.auc_estimates import compute_placements
from tests.support.synthetic_scores import make_systems_table, simulate_log_ratios

MONTE_CARLO_ERROR = 0.1
_DIFFICULTIES = np.array([0.4, 1.0, 2.0])


def simulate_heavy_tailed_scores(true_auc: float, arms: int, pairs: int, seed: int) -> Float64Array:
    """Return log ratios of shape (arms, 2 * pairs) from three detectabilities, plus Monte Carlo error."""
    spread = np.hypot(*np.meshgrid(_DIFFICULTIES, _DIFFICULTIES))
    scale = brentq(lambda scale: ndtr(scale * spread / 2).mean() - true_auc, 0, 20)
    generator = np.random.default_rng(seed)
    d = scale * generator.choice(_DIFFICULTIES, (arms, 2 * pairs))
    noise = generator.normal(size=(2, *d.shape))
    return np.tile([-0.5, 0.5], pairs) * d**2 + d * noise[0] + MONTE_CARLO_ERROR * noise[1]


def compute_coverage(low: ArrayLike, truth: float, high: ArrayLike) -> float:
    return np.mean((np.asarray(low) <= truth) & (truth <= np.asarray(high)))


def simulate_auc_coverage(true_auc: float, replicates: int = 4000, pairs: int = 200) -> float:
    estimate = auc(
        compute_placements(simulate_log_ratios([true_auc] * replicates, pairs, seed=round(100 * true_auc)))
    )
    return compute_coverage(estimate.low, true_auc, estimate.high)


def simulate_sharper_coverage(true_auc: float, replicates: int = 4000, pairs: int = 200) -> float:
    values = simulate_heavy_tailed_scores(true_auc, replicates, pairs, seed=2)
    ratios = as_log_ratios(values[:, 0::2], values[:, 1::2], MONTE_CARLO_ERROR**2)
    estimate = estimate_posterior_auc(ratios, compute_mean_distances(ratios))
    return compute_coverage(estimate.low, true_auc, estimate.high)


def simulate_difference_coverage(
    true_aucs: Sequence[float], shared: float, replicates: int = 4000, pairs: int = 200
) -> float:
    values = np.vstack([simulate_log_ratios(true_aucs, pairs, seed, shared) for seed in range(replicates)])
    estimates = compute_differences(
        compute_placements(values), range(0, len(values), 2), range(1, len(values), 2), 1
    )
    return compute_coverage(
        [one.low for one in estimates], true_aucs[0] - true_aucs[1], [one.high for one in estimates]
    )


def simulate_stopping_coverage(
    true_auc: float, width: float, replicates: int = 4000, cap: int = 1000
) -> tuple[float, float]:
    """The coverage of the interval at which each study stops, and the median number of pairs there."""
    table = make_systems_table([true_auc], cap, precision={"width": width})
    stops, estimates = [], []
    for values in simulate_log_ratios([true_auc] * replicates, cap, seed=3):
        stops.append(
            find_stopping_pair_count(replace(table, scores=Scores.from_exact_values(values[None]))) or cap
        )
        estimates.append(auc(compute_placements(values[: 2 * stops[-1]])))
    _, _, low, high = np.hstack(estimates)
    return compute_coverage(low, true_auc, high), np.median(stops)


def simulate_verdicts(
    true_auc: float, studies: int, shift: float = 0.0, scale: float = 1.0, arms: int = 1, pairs: int = 500
) -> NDArray[np.str_]:
    """Return the verdicts of `studies` studies whose scores are distorted to `shift + scale * score`."""
    table = make_systems_table([true_auc] * arms, pairs)
    errors = np.full(table.scores.values.shape, MONTE_CARLO_ERROR)
    distorted = (
        shift + scale * simulate_heavy_tailed_scores(true_auc, arms, pairs, seed) for seed in range(studies)
    )
    tables = (replace(table, scores=Scores(values, errors, table.scores.flags)) for values in distorted)
    return np.array([compute_summary(one).verdict for one in tables])
