import numpy as np
import pytest

from idealobs.engine.roc.auc import auc, placements
from idealobs.engine.roc.paired import compute_differences
from idealobs.engine.roc.variance import estimate_variance


def sample_clustered_placements(seed, pool_size=30, pair_count=1000, advantage=0.0):
    """Return the placements of two arms, with a random detectability and offset per arm and patient."""
    rng = np.random.default_rng(seed)
    patients = rng.integers(pool_size, size=2 * pair_count)
    offsets, signals = rng.normal(0, 0.5, (2, 2, pool_size))
    scores = offsets[:, patients] + rng.normal(size=(2, 2 * pair_count))
    scores[:, pair_count:] += 1 + signals[:, patients[pair_count:]] + [[advantage], [0]]
    return placements(scores[:, :pair_count], scores[:, pair_count:])._replace(patients=patients[None])


@pytest.mark.parametrize("is_shared", [True, False])
def test_estimate_variance_clustered_cases_equals_sum_over_case_pairs(is_shared):
    rng = np.random.default_rng(1)
    patients = rng.integers(4, size=(1 if is_shared else 2, 1, 60))
    labels = np.broadcast_to(patients, (2, 1, 60))
    values = labels + rng.random((2, 1, 60))
    parts = values[..., :25], values[..., 25:]
    residuals = np.concatenate([(x - x.mean(-1, keepdims=True)) / x.shape[-1] for x in parts], -1).ravel()
    products = np.outer(residuals, residuals) * np.equal.outer(labels.ravel(), labels.ravel())
    same_case = np.tile(np.eye(60), (2, 2))
    patient_count = min(60**2 / np.sum(np.bincount(row.ravel()) ** 2) for row in labels)
    expected = products.sum() * patient_count / (patient_count - 1) - np.sum(products * same_case)
    assert estimate_variance(*parts, patients).pool == pytest.approx([expected])


def test_intervals_clustered_cases_cover_the_population_value():
    replicates = [sample_clustered_placements(seed) for seed in range(300)]
    value, _, low, high = np.array([auc(placement_values) for placement_values in replicates]).transpose(
        1, 0, 2
    )
    results = [compute_differences(placement_values, [0], [1], 1)[0] for placement_values in replicates]
    tolerance = 3 * np.sqrt(0.95 * 0.05 / 300)
    assert np.mean((low < value.mean()) & (value.mean() < high)) == pytest.approx(0.95, abs=tolerance)
    assert np.mean([result.low < 0 < result.high for result in results]) == pytest.approx(0.95, abs=tolerance)


def test_differences_below_the_pool_error_has_no_more_pairs():
    placement_values = sample_clustered_placements(0)
    (clustered,) = compute_differences(placement_values, [0], [1], 1)
    (independent,) = compute_differences(placement_values._replace(patients=None), [0], [1], 1)
    assert not clustered.resolved
    assert clustered.more_pairs is None
    assert independent.more_pairs is not None


def test_auc_one_patient_equals_delong():
    placement_values = sample_clustered_placements(0, pool_size=1)
    assert np.array(auc(placement_values)) == pytest.approx(
        np.array(auc(placement_values._replace(patients=None)))
    )


def test_auc_separated_classes_is_bounded_by_the_patient_count():
    patients = np.arange(600)[None] % 30
    placement_values = placements(np.zeros(300), np.ones(300))._replace(patients=patients)
    assert auc(placement_values).low == pytest.approx([0.025 ** (1 / 30)])
