from math import inf

import numpy as np
import pytest
from scipy.special import logsumexp

from idealobs.engine.database.activity import ActivityPrior
from idealobs.engine.parametric.observer import score_image
from idealobs.engine.parametric.start_set import build_start_set
from idealobs.engine.phantom.population import PopulationDistribution
from idealobs.engine.phantom.torso_model import (
    SIZE_NAMES,
    TorsoScan,
    build_torso_model,
    build_torso_start_sets,
)
from idealobs.engine.phantom.voxelization import ORGANS
from idealobs.engine.scores import Flag, run_to_completion
from idealobs.engine.spect.camera import Camera
from idealobs.engine.spect.collimator import PRESETS
from idealobs.engine.truncated_normal import TruncatedNormal
from idealobs.studies.models.anatomy.spec.population import Population
from tests.support.population_systems import build_system

LEHR = PRESETS["siemens-lehr"]
SLICE_SCAN = TorsoScan("lateral", 0.1, Camera((-45.0, 15.0, 75.0), 64, 8.0))
TYPICAL_SIZES = np.array([34, 24, 170, 8, 2.5, 1, 50, 25, 1, 3.0])


def fix_value(value):
    return TruncatedNormal(value, inf, value, value)


def build_two_size_model():
    """Women with a uniform LV radius and a normal azimuth, and all else fixed."""
    sizes = dict(zip(SIZE_NAMES, map(fix_value, TYPICAL_SIZES), strict=True))
    sizes |= {
        "lv_radius_cm": TruncatedNormal(2.5, inf, 2.2, 2.8),
        "lv_azimuth_deg": TruncatedNormal(50, 6, 38, 62),
    }
    population = PopulationDistribution(1.0, {}, sizes)
    activity = ActivityPrior([fix_value(value) for value in (2, 0.14, 0.9, 0.1)], [False, True, False, True])
    return population, build_torso_model(SLICE_SCAN, LEHR, population, ORGANS, activity, 2e5, 0.25, 0.03)


def test_score_image_with_two_varying_sizes_matches_sum_over_dense_grid():
    population, model = build_two_size_model()
    radii, azimuths = np.meshgrid(2.2 + 0.6 * (np.arange(24) + 0.5) / 24, 38.5 + np.arange(24))
    sizes = np.tile(TYPICAL_SIZES, (radii.size, 1))
    sizes[:, 4], sizes[:, 6] = radii.ravel(), azimuths.ravel()
    (projections,) = SLICE_SCAN.project(sizes, [LEHR])
    means = 2e5 * np.array([[2, 0.28, 0.9, 0.2, 0], [2, 0.28, 0.9, 0.2, -0.5]]) @ projections + 0.03
    log_priors = -0.5 * ((sizes[:, 6, None] - 50) / 6) ** 2
    (start_set,) = build_torso_start_sets(SLICE_SCAN, [LEHR], population, range(16))
    for case in range(4):
        image = model.simulate_case(1, case).image
        absent, present = logsumexp(log_priors + np.log(means) @ image.ravel() - means.sum(axis=-1), axis=0)
        score = run_to_completion(score_image(model, start_set, image, np.random.default_rng(case))).score
        assert score.flag == Flag.NONE
        assert score.standard_error < 0.13
        assert score.log_ratio == pytest.approx(present - absent, abs=4 * score.standard_error)


def test_start_set_built_in_shards_equals_whole():
    population, model = build_two_size_model()
    shards = [
        build_torso_start_sets(SLICE_SCAN, [LEHR], population, run)[0] for run in (range(2), range(2, 5))
    ]
    for index, expected in enumerate(build_start_set(model, range(5))):
        np.testing.assert_array_equal(np.concatenate([shard[index] for shard in shards]), expected)


@pytest.mark.parametrize(("name", "image_indices"), [("fwhm_13", [2, 6]), ("lehr", [1])])
def test_score_image_with_reference_images_matches_reference(data, name, image_indices):
    system = build_system(name)
    start_set = build_start_set(system.model, range(system.scan.start_set_size // 4))
    images = np.load(data / "reference" / f"population_{name}.npy")
    references = np.loadtxt(data / "reference" / f"population_{name}.csv", delimiter=",", skiprows=1)
    for index in image_indices:
        rng, (_, expected, reference_error) = np.random.default_rng(0), references[index]
        score = run_to_completion(
            score_image(system.model, start_set, images[index], rng, system.scan.default_effort)
        ).score
        assert score.flag == Flag.NONE
        assert score.standard_error < 0.2
        assert score.log_ratio == pytest.approx(
            expected, abs=4 * np.hypot(score.standard_error, reference_error)
        )


def test_draw_parameters_follows_population():
    model, distributions = build_system("lehr").model, Population().distribution
    class_indices, values = map(
        np.array, zip(*(model.draw_parameters(1, case) for case in range(1000)), strict=True)
    )
    assert class_indices.mean() == pytest.approx(0.5, abs=4 * 0.5 / np.sqrt(1000))
    for class_index, sizes in enumerate([distributions.men, distributions.women]):
        for name, column in zip(SIZE_NAMES, values[class_indices == class_index].T, strict=False):
            if sizes[name].low < sizes[name].high:
                assert column.mean() == pytest.approx(
                    sizes[name].mean, abs=4 * column.std() / np.sqrt(column.size)
                )
            else:
                assert np.all(column == sizes[name].low)


@pytest.mark.parametrize(
    "scan",
    [
        TorsoScan("anterior", 0.1, Camera((-45.0, 15.0, 75.0), 64, 8.0, 8)),
        TorsoScan(
            "apical", 0.2, Camera(tuple(range(0, 360, 50)), 21, 12.0, 5, attenuation=False, circular=True)
        ),
        TorsoScan("inferior", 0.1, Camera((0.0, 90.0), 96, 4.0, 6)),
    ],
)
def test_coarse_projector_is_within_five_percent_of_exact_projector(scan):
    collimators = [LEHR, PRESETS["siemens-lehs"]]
    exact, coarse = (
        scan.project(TYPICAL_SIZES[None], collimators, approximate) for approximate in (False, True)
    )
    assert np.all(np.linalg.norm(coarse - exact, axis=-1) <= 0.05 * np.linalg.norm(exact, axis=-1))
