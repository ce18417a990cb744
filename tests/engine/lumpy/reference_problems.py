"""Small lumpy reference problems, with a likelihood implementation independent of the samplers'."""

import numpy as np
from scipy import stats
from scipy.special import logsumexp

from idealobs.engine.lumpy.imaging import Blob, Imaging
from idealobs.engine.noise import GaussianNoise, PoissonNoise
from idealobs.studies.spec import noise as spec

ANISOTROPIC_CORRELATION = [[0.1, 0.2, 0.0], [0.15, 1.0, 0.15], [0.0, 0.2, 0.1]]


def make_imaging(shape, noise, *, mean_lumps=1.5, peak=3.0, signal=1.0, width=1.6, stray_counts=0.0):
    centre = tuple(0.35 * side_length for side_length in shape)
    return Imaging(shape, mean_lumps, Blob(peak, width), Blob(signal, 1.0), centre, noise, stray_counts)


def make_variants(imaging):
    """Return three variants of different widths and amplitudes. The first and last share a location."""
    other_centre, peak = tuple(0.75 * side_length for side_length in imaging.shape), imaging.signal.peak
    return [
        imaging,
        imaging._replace(signal_centre=other_centre, signal=Blob(peak, 0.7)),
        imaging._replace(signal=Blob(0.5 * peak, 1.5)),
    ]


def make_correlated_noise(shape, sd, **correlation):
    return GaussianNoise(sd, spec.GaussianNoise(sd=sd, **correlation).compute_spectrum(shape))


REFERENCE_PROBLEMS = {
    "poisson": make_imaging((7, 5), PoissonNoise(), stray_counts=0.3),
    "empty pixels": make_imaging((8, 5), PoissonNoise(), signal=0.3),
    "cold signal": make_imaging((5, 6), PoissonNoise(), signal=-1.5, stray_counts=1.6),
    "volume": make_imaging((4, 3, 5), PoissonNoise(), peak=1.5, signal=0.6, stray_counts=0.4),
    "white": make_imaging((6, 6), GaussianNoise(2.0)),
    "correlated": make_imaging(
        (5, 7), make_correlated_noise((5, 7), 2.0, correlation=ANISOTROPIC_CORRELATION)
    ),
    "correlated volume": make_imaging(
        (3, 5, 4), make_correlated_noise((3, 5, 4), 3.0, correlation_width=0.6, white_fraction=0.5)
    ),
}


def sample_case(imaging, lump_count, rng):
    """Return `lump_count` random centres and their noisy signal-present image."""
    centres = rng.random((lump_count, len(imaging.shape))) * imaging.shape
    return centres, imaging.noise.sample_image(
        imaging.render_background(centres) + imaging.render_signal(), rng
    )


def render_flat_images(blob, shape, centres):
    """Return one flat image of `blob` per centre. `centres` has shape (..., dimension_count)."""
    pixels = np.array(list(np.ndindex(shape))) + 0.5
    squared_distances = (centres**2).sum(-1)[..., None] - 2 * centres @ pixels.T + (pixels**2).sum(-1)
    return blob.peak * np.exp(-squared_distances / (2 * blob.width**2))


def compute_log_probability(imaging, image, means):
    """Return log p(image | mean) for each flat mean image in `means`."""
    if isinstance(imaging.noise, PoissonNoise):
        return stats.poisson.logpmf(image.ravel(), means + 1e-12).sum(axis=-1)
    unit_images = np.eye(image.size).reshape(-1, *image.shape)
    covariance = imaging.noise.apply_covariance(image, unit_images).reshape(image.size, -1)
    return stats.multivariate_normal(image.ravel(), covariance).logpdf(means)


def integrate_log_ratios(variants, image, log2_point_count=15):
    """Return log L for each of `variants`, by quasi-Monte Carlo integration for each lump count."""
    imaging = variants[0]
    signals = [render_flat_images(v.signal, v.shape, np.array(v.signal_centre)) for v in variants]
    unit_points = stats.qmc.Sobol(7 * image.ndim, rng=1).random_base2(log2_point_count)
    points = unit_points.reshape(-1, 7, image.ndim) * imaging.shape
    backgrounds, terms = np.full((len(points), image.size), imaging.stray_counts), []
    for lump_count in range(7):
        evidences = [
            logsumexp(compute_log_probability(imaging, image, backgrounds + s)) for s in (0, *signals)
        ]
        terms.append(np.array(evidences) + stats.poisson.logpmf(lump_count, imaging.mean_lumps))
        backgrounds += render_flat_images(imaging.lump, imaging.shape, points[:, lump_count])
    log_evidences = logsumexp(terms, axis=0)
    return log_evidences[1:] - log_evidences[0]
