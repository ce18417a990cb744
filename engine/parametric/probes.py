"""Further starts for the mode search, from moving one parameter of a mode across its prior.

A local surrogate cannot see a second mode such as a liver that lies wholly outside the imaged slice.
"""

from collections.abc import Generator

import numpy as np

from idealobs.engine.parametric.design import Design
from idealobs.engine.parametric.likelihood import Likelihood
from idealobs.engine.parametric.posterior import LaplaceFit

_PROBE_SCORES = (-1.5, -0.5, 0.5, 1.5)
_MIN_DISTANCE_IN_SDS = 2.0
_MAX_DEFICIT = 25.0
"""In log density. It is generous, because the other parameters have not been fitted again."""
_MAX_START_COUNT = 3
_START_SD = 0.5


def probe_parameters(
    design: Design, likelihood: Likelihood, mode: LaplaceFit
) -> Generator[None, None, list[LaplaceFit]]:
    """Return the best few points that differ from `mode` in one nonlinear parameter, and still fit."""
    model, prior = design.model, design.model.classes[mode.class_index]
    sds = np.sqrt(mode.covariance.diagonal())
    probes = [
        (index, score)
        for index in np.flatnonzero(prior.free_indices < model.nonlinear_count)
        for score in _PROBE_SCORES
        if abs(score - mode.scores[index]) > _MIN_DISTANCE_IN_SDS * sds[index]
    ]
    scores = np.tile(mode.scores, (len(probes) + 1, 1))
    for row, (index, score) in enumerate(probes):
        scores[row, index] = score
    points = prior.compute_values(scores)[:, : model.nonlinear_count]
    components = yield from design.evaluate(points, is_exact=model.approximate_components is None)
    coefficients = model.compute_coefficients(mode.values) * model.hypothesis_masks[mode.hypothesis]
    means = np.array([coefficients[model.cheapest_indices] @ images for images in components])
    log_densities = likelihood.compute_log_likelihoods(means) - np.vecdot(scores, scores) / 2
    deficits = log_densities[-1] - log_densities[:-1]
    starts: dict[int, LaplaceFit] = {}
    for row in np.argsort(deficits)[: np.sum(deficits < _MAX_DEFICIT)]:
        index, precision = probes[row][0], mode.precision.copy()
        precision[index, :] = precision[:, index] = 0
        precision[index, index] = _START_SD**-2
        start = mode._replace(
            hypothesis=0, scores=scores[row], precision=precision, log_density=mode.log_density - _MAX_DEFICIT
        )
        starts.setdefault(int(index), start)
    return list(starts.values())[:_MAX_START_COUNT]
