"""The population of generated torsos as an `ObjectModel`: sizes are nonlinear, and uptakes linear."""

from collections.abc import Sequence
from functools import partial
from math import ceil, inf

import numpy as np

from idealobs.engine.array_types import Float32Array, Float64Array
from idealobs.engine.database.activity import HEART, ActivityPrior
from idealobs.engine.noise import PoissonNoise
from idealobs.engine.parametric.forecast import (
    compute_fisher_terms_from_sums,
    get_difference_points,
    get_sum_weights,
)
from idealobs.engine.parametric.model import Coefficient, Components, ObjectModel, ObjectParameters
from idealobs.engine.parametric.prior import ClassPrior
from idealobs.engine.parametric.start_set import StartSet, bin_images, get_start_points
from idealobs.engine.phantom.population import HEART_OFFSET_RANGES_CM, ZERO_OFFSET, PopulationDistribution
from idealobs.engine.phantom.torso_scan import SIZE_NAMES, TorsoScan
from idealobs.engine.spect.collimator import ParallelHoles
from idealobs.engine.truncated_normal import TruncatedNormal

__all__ = [
    "SIZE_NAMES",
    "TorsoScan",
    "build_torso_model",
    "build_torso_start_sets",
    "compute_torso_fisher_terms",
]

_STANDARD_NORMAL = TruncatedNormal(0.0, 1.0, -inf, inf)
_START_BATCH_SIZE = 16


def build_torso_model(
    scan: TorsoScan,
    collimator: ParallelHoles,
    population: PopulationDistribution,
    organs: Sequence[str],
    activity: ActivityPrior,
    scale: float,
    severity: float | Sequence[float],
    stray_counts: float,
) -> ObjectModel:
    """Return one system's model of a population.

    Parameters
    ----------
    scan, collimator : the patients' settings and the imaging system.
    population : the sizes. Each sex with a positive fraction is a class, named "men" or "women".
    organs : the names of `scan.organs` in the order of `activity`, with the heart first.
    activity : the uptakes, before scaling. A ratio stays a ratio among the model's parameters.
    scale : expected counts for each unit of activity times projection.
    severity : the fraction of the heart's uptake that the defect loses. With several values, variant
        `defect_index * len(severity) + severity_index` combines a defect of `scan` with one of them.
    stray_counts : expected counts that are added to each bin.
    """
    if sorted(organs) != sorted(scan.organs):
        raise ValueError(f"organs must be {scan.organs} in any order, not {tuple(organs)}.")
    heart, settings = organs[HEART], scan.patient_settings
    factors = {
        organ: (organ, heart) if is_ratio else (organ,)
        for organ, is_ratio in zip(organs, activity.is_ratio, strict=True)
    }
    modes = [f"uptake_mode_{index + 1}" for index in range(settings.mode_count)]
    severities = np.atleast_1d(severity).tolist()
    max_severity = max(severities)

    def build_mode_coefficients(mode_scale: float) -> list[Coefficient]:
        return [Coefficient(mode_scale, (heart, mode), is_minor=True) for mode in modes]

    signal_coefficients = [
        Coefficient(-max_severity * scale, (heart,)),
        *build_mode_coefficients(-max_severity * scale),
    ]
    return ObjectModel(
        nonlinear_names=scan.parameter_names,
        linear_names=(*organs, *modes),
        classes=_build_sex_priors(
            scan, population, [*activity.distributions, *[_STANDARD_NORMAL] * len(modes)]
        ),
        image_shape=scan.camera.image_shape,
        noise=PoissonNoise(),
        compute_components=partial(_project_exactly, scan, collimator),
        approximate_components=partial(_project_approximately, scan, collimator)
        if scan.has_approximation
        else None,
        source_coefficients=[
            *(Coefficient(scale, factors[organ]) for organ in scan.organs),
            *build_mode_coefficients(scale),
        ],
        signal_coefficients=signal_coefficients[: settings.sources_per_defect],
        variant_count=len(settings.defects) * len(severities),
        offset=stray_counts,
        signal_amplitudes=[value / max_severity if max_severity else 1.0 for value in severities],
        detail_component=HEART,
        ridge_parameter=heart if modes else None,
        is_misspecified=scan.omits_scatter,
    )


def build_torso_start_sets(
    scan: TorsoScan, collimators: Sequence[ParallelHoles], population: PopulationDistribution, indices: range
) -> list[StartSet]:
    """Return the torsos `indices` of each collimator's start set.

    The whole set is `range(scan.start_set_size)`. It depends on no seed, dose, severity or uptake, and on no
    other collimator.
    """
    classes = _build_sex_priors(scan, population, [])
    class_indices, points = get_start_points(classes, len(scan.parameter_names), indices)
    batches = np.array_split(points, ceil(len(points) / _START_BATCH_SIZE))

    def project_and_bin(collimator: ParallelHoles) -> Components:
        images = (_project_approximately(scan, collimator, batch) for batch in batches)
        return np.concatenate([bin_images(batch, scan.camera.image_shape) for batch in images])

    return [StartSet(class_indices, points, project_and_bin(collimator)) for collimator in collimators]


def compute_torso_fisher_terms(
    scan: TorsoScan,
    collimators: Sequence[ParallelHoles],
    models: Sequence[ObjectModel],
    parameters: ObjectParameters,
    max_signal_factor: float = 1.0,
) -> list[Float64Array]:
    """Return one patient's `compute_fisher_terms` for each of `models`, which belong to `collimators`.

    The uptake modes are projected once. The finite differences project only the background and the signal.
    """
    if (variant_count := max(model.variant_count for model in models)) > 1:
        raise ValueError(f"The forecast needs a known signal, but the signal has {variant_count} variants.")
    if scan.omits_scatter:
        raise ValueError("The forecast needs an observer that models scatter, but model_scatter is false.")
    points = get_difference_points(models[0], parameters)
    weights, rows = np.unique(
        np.concatenate([get_sum_weights(model, parameters) for model in models]), axis=0, return_inverse=True
    )
    if scan.settings is None:
        projections = scan.project(points, collimators, approximate=True)
        components, sums = projections[:, 0], weights @ projections[:, 1:]
    else:
        components = scan.project(points[:1], collimators)[:, 0]
        sums = scan.project(points[1:], collimators, weights=weights)
    return [
        compute_fisher_terms_from_sums(
            model, parameters, components[index], sums[index][:, model_rows], max_signal_factor
        )
        for index, (model, model_rows) in enumerate(zip(models, rows.reshape(len(models), -1), strict=True))
    ]


def _project_exactly(scan: TorsoScan, collimator: ParallelHoles, points: Float64Array) -> Float32Array:
    components: Float32Array = scan.project(points, [collimator])[0]
    return components


def _project_approximately(scan: TorsoScan, collimator: ParallelHoles, points: Float64Array) -> Float32Array:
    components: Float32Array = scan.project_approximately(points, [collimator])[0]
    return components


def _build_sex_priors(
    scan: TorsoScan, population: PopulationDistribution, linear_priors: Sequence[TruncatedNormal]
) -> list[ClassPrior]:
    if not scan.has_heart_offsets and HEART_OFFSET_RANGES_CM.keys() & {*population.men, *population.women}:
        raise ValueError("The population has heart offsets, so scan.has_heart_offsets must be True.")
    female_fraction, defaults = population.female_fraction, dict.fromkeys(HEART_OFFSET_RANGES_CM, ZERO_OFFSET)
    sexes = ("men", 1 - female_fraction, population.men), ("women", female_fraction, population.women)
    return [
        ClassPrior(
            name, weight, [*({**defaults, **sizes}[key] for key in scan.parameter_names), *linear_priors]
        )
        for name, weight, sizes in sexes
        if weight > 0
    ]
