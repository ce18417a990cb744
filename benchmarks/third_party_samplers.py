"""Third-party baselines: the published chain in NumPy, and NumPyro's NUTS.

Both are given the true lump centres and count. NUTS needs the `benchmarks` dependency group.
"""

import time
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from itertools import count, islice

import numpy as np
from scipy.special import logsumexp

from benchmarks.harness import Measurement, measure_cpu_seconds
from benchmarks.lumpy_cases import build_model, score_from_true_centres
from idealobs.engine.lumpy.imaging import Imaging
from idealobs.engine.scores import run_to_completion

_LUMP_COUNT = 25


def run_benchmark(quick: bool) -> Iterator[Measurement]:
    model, iteration_count = build_model("A"), 20_000
    simulated = model.simulate_cases(range(1))
    seconds = measure_cpu_seconds(
        lambda: run_numpy_chain(model.imaging, simulated.images[0], simulated.truths[0], iteration_count)
    )
    yield Measurement("published chain in NumPy", iteration_count / seconds, "iterations a second")
    if find_spec("numpyro"):
        yield from compare_with_nuts(1 if quick else 2)


def run_numpy_chain(imaging: Imaging, image: np.ndarray, centres: np.ndarray, iteration_count: int) -> float:
    """Return log L by the C baseline's algorithm: single-lump moves with rank-one background updates."""
    rng, centres, signal = np.random.default_rng(1), centres.copy(), imaging.render_signal()
    (peak, width), grid = imaging.lump, np.arange(imaging.shape[0]) + 0.5

    def render_lump(centre: np.ndarray) -> np.ndarray:
        rows, columns = np.exp(-0.5 * ((grid - centre[:, None]) / width) ** 2)
        return np.outer(peak * rows, columns)

    def compute_log_likelihood(mean: np.ndarray) -> float:
        return np.vdot(image, np.log(np.maximum(mean, 1e-12))) - mean.sum()

    background, trace = imaging.render_background(centres), np.empty(iteration_count)
    current = compute_log_likelihood(background)
    ratio = compute_log_likelihood(background + signal) - current
    for iteration_index, lump_index in enumerate(rng.integers(len(centres), size=iteration_count)):
        moved = centres[lump_index] + 0.1 * width * rng.normal(size=2)
        if moved.min() >= 0 and moved.max() < len(grid):
            proposed_background = background + render_lump(moved) - render_lump(centres[lump_index])
            if np.log(rng.random()) < (proposed := compute_log_likelihood(proposed_background)) - current:
                background, current, centres[lump_index] = proposed_background, proposed, moved
                ratio = compute_log_likelihood(background + signal) - current
        trace[iteration_index] = ratio
    return logsumexp(trace) - np.log(iteration_count)


def compare_with_nuts(image_count: int) -> Iterator[Measurement]:
    """Compare on images with exactly 25 lumps, so that JAX compiles once, before timing starts."""
    estimate_with_nuts, rows = build_nuts_estimator(), []
    for system in "ABC":
        model = build_model(system)
        case_ranges = (range(case, case + 1) for case in count())
        for cases in islice(
            (c for c in case_ranges if len(model.simulate_cases(c).truths[0]) == _LUMP_COUNT), image_count
        ):
            simulated = model.simulate_cases(cases)
            image, true_centres = simulated.images[0], simulated.truths[0]
            reference = score_from_true_centres(
                model, image, true_centres, np.random.default_rng(1), 0.04
            ).log_ratio
            if not rows:
                estimate_with_nuts(model.imaging, image, true_centres)
                run_to_completion(model.create_ideal_observers()[0].score_images(cases, simulated.images))
            start = time.process_time()
            nuts_estimate = estimate_with_nuts(model.imaging, image, true_centres)
            middle = time.process_time()
            engine_estimate = run_to_completion(
                model.create_ideal_observers()[0].score_images(cases, simulated.images)
            ).values[0, 0]
            rows.append(
                [
                    [(nuts_estimate - reference) ** 2, middle - start],
                    [(engine_estimate - reference) ** 2, time.process_time() - middle],
                ]
            )
    for name, (squared_error, seconds) in zip(("NUTS", "default method"), np.mean(rows, axis=0), strict=True):
        yield Measurement(f"{name}, on {len(rows)} images: RMS error", np.sqrt(squared_error), "in log L")
        yield Measurement(f"{name}, on {len(rows)} images: time", 1000 * seconds, "CPU ms an image")


def build_nuts_estimator() -> Callable[[Imaging, np.ndarray, np.ndarray], float]:
    """Return a function that integrates d log L / d amplitude at two Gauss-Legendre nodes."""
    import jax
    import jax.numpy as jnp
    from numpyro.infer import MCMC, NUTS

    jax.config.update("jax_enable_x64", True)

    @jax.jit
    def estimate_amplitude_derivative(amplitude, image, signal, peak, width, true_centres):
        side_length = image.shape[0]

        def compute_mean_image(logits):
            centres = side_length * jax.nn.sigmoid(logits).reshape(-1, 2).T
            rows, columns = jnp.exp(
                -0.5 * ((jnp.arange(side_length) + 0.5 - centres[..., None]) / width) ** 2
            )
            return peak * rows.T @ columns + amplitude * signal + 1e-12

        def compute_potential(logits):
            prior = jnp.sum(jax.nn.log_sigmoid(logits) + jax.nn.log_sigmoid(-logits))
            return jnp.sum(compute_mean_image(logits) - image * jnp.log(compute_mean_image(logits))) - prior

        kernel = NUTS(potential_fn=compute_potential, dense_mass=True, max_tree_depth=7)
        chain = MCMC(kernel, num_warmup=300, num_samples=300, progress_bar=False)
        chain.run(jax.random.key(1), init_params=jax.scipy.special.logit(true_centres / side_length).ravel())
        return jax.vmap(lambda logits: jnp.sum(signal * (image / compute_mean_image(logits) - 1)))(
            chain.get_samples()
        ).mean()

    def estimate_log_ratio(imaging: Imaging, image: np.ndarray, true_centres: np.ndarray) -> float:
        nodes = 0.5 + np.array([-0.5, 0.5]) / np.sqrt(3)
        return float(
            np.mean(
                [
                    estimate_amplitude_derivative(
                        node, image, imaging.render_signal(), *imaging.lump, true_centres
                    )
                    for node in nodes
                ]
            )
        )

    return estimate_log_ratio
