"""The default sampler for a signal that is one of J equally likely variants.

The variants share the mode searches and the replicas. A first phase estimates L = mean_j L_j, and samples
each variant in proportion to its L_j. A second phase samples the locations that could be the most probable.
"""

import math
from collections.abc import Generator, Iterator, Sequence
from typing import NamedTuple, cast

import numpy as np

from idealobs.engine.array_types import Float64Array
from idealobs.engine.lumpy.hamiltonian import HamiltonianSampler, PooledEstimate
from idealobs.engine.lumpy.imaging import Imaging
from idealobs.engine.lumpy.mode_search import Mode
from idealobs.engine.lumpy.replica import Replica
from idealobs.engine.lumpy.variant_replica import VariantReplica, build_variant_posteriors
from idealobs.engine.lumpy.variant_screening import screen_variants
from idealobs.engine.scores import RunningEstimate, Score

MAX_VARIANT_COUNT = 256

_MIN_SWEEPS_PER_ROUND = 8
_RESOLVED_Z_SCORE = 2.0
"""Two locations are resolved if their log ratings differ by this many standard errors."""
_MAX_LOCALIZATION_STEP_RATIO = 1.0
"""The maximum leapfrog step count of the second phase, relative to that of the first."""


class VariantScores(NamedTuple):
    """The estimates for each variant and for the most probable location."""

    log_ratios: Float64Array
    """log L_j, shape (variant_count,). The mean of L_j equals the score's L."""
    errors: Float64Array
    """Their approximate standard errors, which are large for improbable variants."""
    location_index: int
    """The location with the largest sum of L_j. Distinct centres are indexed in order of first occurrence."""
    log_rating: float
    """The logarithm of that sum."""


class VariantSampler(HamiltonianSampler):
    """Estimates log mean_j L_j and each log L_j of one image. Implements `Sampler`.

    `variants` holds one `Imaging` per variant; they differ only in `signal` and `signal_centre`. The other
    parameters are those of `HamiltonianSampler`, whose score one variant reproduces exactly.
    """

    def __init__(
        self,
        variants: Sequence[Imaging],
        image: Float64Array,
        rng: np.random.Generator,
        *,
        target_error: float,
        step_budget: int,
        start_centres: Float64Array | None = None,
    ) -> None:
        if not 1 <= len(variants) <= MAX_VARIANT_COUNT:
            raise ValueError(f"variants has {len(variants)} elements; expected 1 to {MAX_VARIANT_COUNT}.")
        super().__init__(
            variants[0],
            image,
            rng,
            target_error=target_error,
            step_budget=step_budget,
            start_centres=start_centres,
        )
        self._posteriors = build_variant_posteriors(variants, image)
        self._select_search_variant(0)
        centres = [imaging.signal_centre for imaging in variants]
        self._location_masks = np.array([[a == b for a in centres] for b in dict.fromkeys(centres)])
        self._initial_log_ratios = np.zeros(len(variants))
        self._extra_modes: dict[int, Mode] = {}
        self._final_estimate: PooledEstimate | None = None

    def score_image(self) -> Generator[RunningEstimate | None, None, Score]:
        score = yield from super().score_image()
        self._final_estimate = self._pool_estimates()
        if len(self._location_masks) > 1:
            yield from self._refine_locations(self._final_estimate)
        return score

    def get_variant_scores(self) -> VariantScores:
        """Return the current estimates. They are final once `score_image` has returned."""
        pooled = self._final_estimate or self._pool_estimates()
        log_weights, variance_terms = self._pool_variants(pooled)
        log_ratios = pooled.log_ratio + (log_weights + math.log(log_weights.size))
        weights, variances = np.exp(log_weights), variance_terms.sum(axis=0)
        weight_variances = (np.eye(weights.size) - weights) ** 2 @ variances
        location_index = int((self._location_masks @ weights).argmax())
        return VariantScores(
            log_ratios,
            np.hypot(pooled.error, np.sqrt(weight_variances)),
            location_index,
            float(np.logaddexp.reduce(log_ratios[self._location_masks[location_index]])),
        )

    @property
    def _variant_replicas(self) -> list[VariantReplica]:
        return cast(list[VariantReplica], self._replicas)

    def _select_search_variant(self, variant_index: int) -> None:
        self._search_variant_index, self._posterior = variant_index, self._posteriors[variant_index]

    def _run_search(self) -> Iterator[None]:
        """Run the signal-present searches under the most probable variant."""
        if len(self._replicas_by_search) > 1:
            self._select_search_variant(int(self._pool_variants(self._pool_estimates())[0].argmax()))
        yield from super()._run_search()
        if len(self._replicas_by_search) == 2:
            for variant_index, mode in self._extra_modes.items():
                self._select_search_variant(variant_index)
                yield from self._start_replicas([mode])

    def _start_replicas(self, modes: list[Mode]) -> Generator[None, None, list[Replica]]:
        if not self._replicas and len(self._posteriors) > 1:
            screening = yield from screen_variants(self._posteriors, modes[0], self._rng)
            self._initial_log_ratios, self._extra_modes = screening
            self._select_search_variant(int(screening.log_ratios.argmax()))
        return (yield from super()._start_replicas(modes))

    def _create_replica(self, mode: Mode) -> Replica:
        return VariantReplica(
            self._posteriors, self._search_variant_index, mode, self._initial_log_ratios, self._rng
        )

    def _pool_variants(self, pooled: PooledEstimate) -> tuple[Float64Array, Float64Array]:
        """Return each variant's log posterior probability, shape (variant_count,), and each replica's
        contribution to the variance of each log L_j, shape (replica_count, variant_count).
        """
        kernels = [replica.ncmc_kernel for replica in self._variant_replicas]
        with np.errstate(divide="ignore"):
            log_terms = np.log(pooled.present_weights)[:, None] + [k.compute_log_weights() for k in kernels]
        log_weights = np.logaddexp.reduce(log_terms, axis=0)
        variance_terms = np.exp(2 * (log_terms - log_weights)) * [k.estimator.variances for k in kernels]
        return log_weights - np.logaddexp.reduce(log_weights), variance_terms

    def _refine_locations(self, pooled: PooledEstimate) -> Iterator[None]:
        """Sample until the best location and its rating are within the target error, or the steps run out."""
        posterior, replicas = self._posterior, self._variant_replicas
        max_step_count = min(
            self._step_budget, (1 + _MAX_LOCALIZATION_STEP_RATIO) * posterior.total_step_count
        )
        jump_step_ratio = self._select_jump_step_ratio(pooled)
        for replica in replicas:
            replica.ncmc_kernel.estimator.update_estimates()
        while posterior.total_step_count < max_step_count:
            log_weights, variance_terms = self._pool_variants(pooled)
            sensitivities = self._compute_sensitivities(np.exp(log_weights), variance_terms.sum(axis=0))
            switch_counts = np.array([replica.ncmc_kernel.estimator.switch_counts for replica in replicas])
            variance_reductions = sensitivities * variance_terms / (1 + switch_counts)
            if not variance_reductions.any():
                return
            replica_index = variance_reductions.max(axis=1).argmax()
            sweep_count = max(_MIN_SWEEPS_PER_ROUND, switch_counts[replica_index].sum() // 16)
            yield from replicas[replica_index].sample_variants(
                variance_reductions[replica_index], sweep_count, jump_step_ratio
            )

    def _compute_sensitivities(self, weights: Float64Array, variances: Float64Array) -> Float64Array:
        """Return the squared derivative, with respect to each log L_j, of the quantities above their error
        tolerance: the best location's log probability, and its difference from that of each other location.
        """
        location_weights = self._location_masks @ weights + np.finfo(float).tiny
        best_index = location_weights.argmax()
        location_gradients = self._location_masks * weights / location_weights[:, None]
        gradients = location_gradients[best_index] - np.vstack([weights, location_gradients])
        gaps = np.log(location_weights[best_index]) - np.log(location_weights)
        tolerances = np.maximum(self._target_error, np.append(0, gaps) / _RESOLVED_Z_SCORE)
        squared_gradients = (gradients / tolerances[:, None]) ** 2
        sensitivities: Float64Array = (squared_gradients @ variances > 1) @ squared_gradients
        return sensitivities
