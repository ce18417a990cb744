import numpy as np
import pytest
from scipy.spatial.distance import cdist

from idealobs.engine.lumpy.deconvolution import SiteLattice
from idealobs.engine.lumpy.mode_search import ModeSearch
from idealobs.engine.lumpy.posterior import Posterior
from idealobs.engine.noise import GaussianNoise, PoissonNoise
from idealobs.engine.scores import run_to_completion
from tests.engine.lumpy.reference_problems import make_imaging, sample_case


@pytest.mark.parametrize("noise", [PoissonNoise(), GaussianNoise(2.0)])
@pytest.mark.parametrize("shape", [(50, 44), (26, 30, 28)])
def test_deconvolution_with_separate_lumps_and_large_signal_recovers_centres(noise, shape):
    imaging, rng = make_imaging(shape, noise, peak=100, signal=2000, width=3), np.random.default_rng(1)
    expected = np.array([[0.8, 0.2, 0.5], [0.7, 0.75, 0.3], [0.15, 0.85, 0.8]])[:, : len(shape)] * shape
    image = noise.sample_image(imaging.render_background(expected) + imaging.render_signal(), rng)
    sites = SiteLattice(imaging, image)
    mass = sites.estimate_mass(1.0)
    assert mass.sum() == pytest.approx(3, abs=0.5)
    assert cdist(expected, sites.extract_centres(mass, 3, rng)).min(axis=1).max() < 1


def test_extract_centres_with_more_lumps_than_mass_stays_in_field():
    imaging = make_imaging((9, 3), PoissonNoise())
    sites = SiteLattice(imaging, np.zeros(imaging.shape))
    centres = sites.extract_centres(sites.estimate_mass(0.0), 200, np.random.default_rng(1))
    assert np.all((centres > -1e-9) & (centres < np.array(imaging.shape) + 1e-9))


@pytest.mark.parametrize("seed", range(3))
def test_mode_search_in_large_field_reaches_evidence_of_true_mode(seed):
    imaging = make_imaging((128, 128), PoissonNoise(), mean_lumps=100, peak=40, width=7)
    rng = np.random.default_rng(seed)
    true_centres, image = sample_case(imaging, 100, rng)
    search = ModeSearch(Posterior(imaging, image), 1.0, rng)
    best = run_to_completion(search.find_modes(10**5))[0]
    # Fits of one mode scatter by about 3, and a missing or misplaced lump costs 20 or more.
    assert best.log_evidence > search.find_nearest_mode(true_centres).log_evidence - 15
