"""Ranking by detectability where the AUC saturates."""

import numpy as np
import pytest

from idealobs.engine.roc.auc import Z_95, estimate_auc_variance
from idealobs.engine.roc.divergence import compute_detectability_placements
from idealobs.studies.models.base import Arm
from idealobs.studies.summary import Summary, compute_summary
from tests.support.synthetic_scores import IDEAL, make_score_table


def simulate_scores(detectabilities, pair_count, seed=0):
    """Return log ratios of patients whose own indices vary by 30% about each of `detectabilities` (RMS)."""
    rng = np.random.default_rng(seed)
    d = np.array(detectabilities)[:, None] * np.sqrt(rng.gamma(3, 1 / 3, 2 * pair_count))
    return d * rng.normal(size=d.shape) + np.tile([-0.5, 0.5], pair_count) * d**2


def test_detectability_interval_covers_the_true_value():
    replicate_count = 2000
    values = np.vstack([simulate_scores([9.0], 100, seed) for seed in range(replicate_count)])
    d, variance = estimate_auc_variance(compute_detectability_placements(values[:, 0::2], values[:, 1::2]))
    coverage = np.mean(np.abs(d - 9) <= Z_95 * variance.standard_error)
    assert coverage == pytest.approx(0.95, abs=3 * np.sqrt(0.95 * 0.05 / replicate_count))


def test_summary_with_separated_classes_ranks_by_detectability():
    true_values = [16, 20, 19.99]
    table = make_score_table([(name, IDEAL) for name in "ABC"], simulate_scores(true_values, 100))
    summary = Summary.from_json(compute_summary(table).to_json())
    ranking = summary.detectability_ranking.set_index("system").loc[list("ABC")]
    assert summary.is_saturated
    assert summary.arms["auc"].tolist() == [1, 1, 1]
    assert (ranking["detectability_low"] < true_values).all()
    assert (true_values < ranking["detectability_high"]).all()
    assert ranking["tied"].tolist() == [False, True, True]
    assert (
        ranking["adjusted_low"]["A"] < -4 * ranking["detectability"]["B"] / 20 < ranking["adjusted_high"]["A"]
    )
    assert summary.best[["auc", "ranked_by", "firm"]].values.tolist() == [[1, "detectability", False]]
    assert "(detectability " in summary.headline


def test_summary_with_one_saturated_dose_ranks_the_other_by_auc():
    rows = [(name, IDEAL, {"acquisition.counts": counts}) for name in "AB" for counts in (1e3, 1e6)]
    summary = compute_summary(make_score_table(rows, simulate_scores([1.5, 12, 0.5, 16], 200)))
    assert summary.best[["design", "ranked_by"]].values.tolist() == [["A", "AUC"], ["B", "detectability"]]


def test_summary_with_uneven_rival_of_lower_auc_keeps_the_auc_ranking():
    rng = np.random.default_rng(0)
    d = np.array([np.full(4000, 3.1), rng.choice([1.0, 6.0], 4000)])
    scores = d * rng.normal(size=d.shape) + np.tile([-0.5, 0.5], 2000) * d**2
    summary = compute_summary(make_score_table([("Even", IDEAL), ("Uneven", IDEAL)], scores))
    assert summary.best[["design", "ranked_by"]].values.tolist() == [["Even", "AUC"]]


def test_summary_with_mismatched_observer_reports_no_detectability():
    rows = [(name, Arm("ideal", protocol="population")) for name in "AB"]
    summary = compute_summary(make_score_table(rows, simulate_scores([12, 16], 100)))
    assert summary.detectability_ranking.empty
    assert summary.best["ranked_by"].tolist() == ["AUC"]
