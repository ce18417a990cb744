import numpy as np
import pytest
from scipy.stats import kstest, truncnorm

from idealobs.studies.models.anatomy.spec.population import Population


def test_sampled_sizes_depend_only_on_seed_and_anatomy_index():
    distribution = Population().distribution
    pool = np.array(distribution.sample_sizes(1, range(20)))
    np.testing.assert_array_equal(distribution.sample_sizes(1, range(7, 10)), pool[:, 7:10])
    assert not np.isin(distribution.sample_sizes(2, range(20)).height_cm, pool).any()


@pytest.mark.parametrize("fraction", [0, 0.3, 0.5, 1])
def test_sampled_pool_matches_female_fraction(fraction):
    assert (
        Population(female_fraction=fraction).distribution.sample_sizes(1, range(100)).female.mean()
        == fraction
    )


def test_sampled_sizes_are_independent_and_follow_distribution_of_each_sex():
    sizes = Population().distribution.sample_sizes(1, range(4000))
    men, women = ~sizes.female, sizes.female
    assert kstest(sizes.lv_radius_cm[men], truncnorm(-1.6, 2.6, 2.7, 0.5).cdf).pvalue > 0.001
    assert kstest(sizes.lv_radius_cm[women], truncnorm(-1.75, 3, 2.3, 0.4).cdf).pvalue > 0.001
    assert abs(np.corrcoef(sizes.lv_radius_cm[men], sizes.lv_length_cm[men])[0, 1]) < 4 / np.sqrt(2000)
    assert not sizes.breast_cm[men].any() and sizes.breast_cm[women].all()


def test_latin_hypercube_sample_matches_population_means():
    distribution = Population().distribution
    sizes = distribution.sample_latin_hypercube(range(200))
    for name, men in distribution.men.items():
        women = distribution.women[name]
        standard_error = np.sqrt((men.variance + women.variance) / 400)
        assert getattr(sizes, name).mean() == pytest.approx(
            (men.mean + women.mean) / 2, abs=standard_error / 2 + 1e-12
        )
