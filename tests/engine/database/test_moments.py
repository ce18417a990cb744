import numpy as np
import pytest
from scipy import stats

from idealobs.engine.database.moments import compute_database_moments
from tests.support.database_reference import ABSOLUTE, RATIOS, make_database


@pytest.mark.parametrize("prior", [ABSOLUTE, RATIOS])
@pytest.mark.parametrize("anatomy_count", [5, 40], ids=["matrix_free", "dense_matrix"])
def test_database_moments_nonuniform_weights_match_sample_moments(prior, anatomy_count):
    weights = np.arange(1.0, anatomy_count + 1) / np.arange(anatomy_count + 1).sum()
    database = make_database(prior, 5000, anatomy_slice=slice(anatomy_count))._replace(weights=weights)
    activities = database.prior.sample_activities(stats.qmc.Sobol(4, seed=1).random(1024))
    *organs, defect = database.projections
    absent = np.einsum("ni,ikm->nkm", activities, organs).reshape(-1, 192) + database.stray_counts
    present = absent - 0.25 * np.multiply.outer(activities[:, 0], defect).reshape(-1, 192)
    sample_weights = np.tile(weights, 1024) / 1024
    expected = (
        sum(
            np.cov(m.T, aweights=sample_weights, bias=True) + np.diag(sample_weights @ m)
            for m in (absent, present)
        )
        / 2
    )

    moments = compute_database_moments(database, (3, 64))
    covariance = moments.covariance(np.eye(192).reshape(192, 3, 64)).reshape(192, 192)
    assert (
        np.abs(covariance - expected) < 0.01 * np.sqrt(np.outer(expected.diagonal(), expected.diagonal()))
    ).all()
    assert moments.variance.ravel() == pytest.approx(covariance.diagonal())
    assert moments.signal.ravel() == pytest.approx(sample_weights @ (present - absent), rel=1e-3, abs=1e-9)
