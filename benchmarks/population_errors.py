"""Whether the population observer's standard errors and flags hold on new images, walls and doses."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import stats
from scipy.special import logsumexp

from benchmarks.harness import Measurement
from idealobs.engine.parametric.model import ObjectModel
from idealobs.engine.parametric.observer import Effort, score_image
from idealobs.engine.parametric.result import PosteriorSamples
from idealobs.engine.scores import run_to_completion
from tests.support.population_systems import build_start_set_for, build_system

SETTINGS = {"2,000 counts": (0.1, 0.45), "20,000 counts": (1.0, 0.14), "2,000,000 counts": (100.0, 0.014)}
"""The dose factor, and a severity that keeps the AUC near 0.85."""

_SYSTEMS = [("fwhm_13", "anterior"), ("fwhm_10", "inferior"), ("fwhm_16", "lateral")]
_LONG_EFFORT = Effort(target_error=0.07, start_count=2, max_node_count=160, max_exact_count=0)
_EXACT_SAMPLE_COUNT = 600


class Comparison(NamedTuple):
    """The default score of one image, against a better estimate."""

    difference: float
    combined_error: float
    is_flagged: bool
    reference: float


def sample_exact_model(
    model: ObjectModel, image: np.ndarray, posterior: PosteriorSamples, rng: np.random.Generator
) -> tuple[float, float]:
    """Return log L and its standard error by plain importance sampling, with no surrogate.

    Each class and hypothesis has a Student-t proposal with the moments of `posterior`.
    """
    log_weights = []
    for class_index, prior in enumerate(model.classes):
        weights = posterior.hypothesis_weights[posterior.class_indices == class_index]
        if (count := round(_EXACT_SAMPLE_COUNT * weights.sum() / 4)) < 10:
            continue
        draws = prior.compute_scores(posterior.values[posterior.class_indices == class_index])
        proposals = [
            stats.multivariate_t(
                np.average(draws, 0, column), np.cov(draws.T, aweights=column), df=10, seed=rng
            )
            for column in weights.T
        ]
        scores = np.concatenate([proposal.rvs(count) for proposal in proposals])
        log_factors = np.log(prior.weight / count) + stats.norm.logpdf(scores).sum(axis=1)
        log_factors -= logsumexp([proposal.logpdf(scores) for proposal in proposals], axis=0)
        for values, log_factor in zip(prior.compute_values(scores), log_factors, strict=True):
            (components,) = model.compute_components(values[None, : model.nonlinear_count])
            background, (signal,) = model.combine_components(values, components)
            means = np.array([background, background + signal])
            log_weights.append(log_factor + np.log(means) @ image.ravel() - means.sum(axis=1))
    log_evidences = logsumexp(log_weights, axis=0)
    return float(np.diff(log_evidences)[0]), float(
        np.linalg.norm(np.diff(np.exp(log_weights - log_evidences)))
    )


def compare_case(setting: str, case: int, includes_exact: bool) -> list[Comparison]:
    """Compare with a longer run that starts at the truth and, if `includes_exact`, `sample_exact_model`."""
    name, wall = _SYSTEMS[case // 2 % len(_SYSTEMS)]
    scan, _, model = build_system(name, *SETTINGS[setting], wall)
    start_set, simulated, rng = (
        build_start_set_for(name, scan),
        model.simulate_case(7, case),
        np.random.default_rng(case),
    )
    score = run_to_completion(score_image(model, start_set, simulated.image, rng)).score
    audit = run_to_completion(
        score_image(model, start_set, simulated.image, rng, _LONG_EFFORT, simulated.parameters)
    )
    references = [audit.score[:2]]
    if includes_exact:
        references.append(sample_exact_model(model, simulated.image, audit.posterior, rng))
    return [
        Comparison(
            score.log_ratio - expected, np.hypot(score.standard_error, error), bool(score.flag), expected
        )
        for expected, error in references
    ]


def summarize_comparisons(label: str, comparisons: list[Comparison]) -> Iterator[Measurement]:
    differences, errors, flags, _ = np.abs(comparisons).T
    label = f"{label}, {len(comparisons)} images"
    yield Measurement(f"{label}: RMS difference", np.sqrt(np.mean(differences**2)), "in log L")
    yield Measurement(
        f"{label}: off by more than 0.6 without a flag",
        100 * np.mean((differences > 0.6) & (flags == 0)),
        "%",
    )
    yield Measurement(f"{label}: flagged", 100 * flags.mean(), "%")
    yield Measurement(
        f"{label}: within two combined standard errors", 100 * np.mean(differences <= 2 * errors), "%"
    )


def run_benchmark(quick: bool) -> Iterator[Measurement]:
    image_count, exact_count = (12, 1) if quick else (300, 20)
    for setting in SETTINGS:
        rows = [compare_case(setting, case, case < exact_count) for case in range(image_count)]
        scores = np.array([row[0].reference for row in rows])
        yield Measurement(f"{setting}: AUC", np.mean(scores[1::2, None] > scores[0::2]), "")
        yield from summarize_comparisons(f"{setting} against a longer run", [row[0] for row in rows])
        exact_comparisons = [row[1] for row in rows[:exact_count]]
        yield from summarize_comparisons(f"{setting} against the exact projector", exact_comparisons)
