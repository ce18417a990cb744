"""The default sampler: log L from the image alone, with a standard error and a flag.

Independent searches under both hypotheses find the posterior modes. One replica starts at each mode and
estimates the ratio there. Replicas that mix over the lump count by birth-death steps have equal weights. The
others are weighted by their mode's evidence, and the between-mode error enters the standard error.
"""

import math
from collections.abc import Generator, Iterator
from typing import NamedTuple

import numpy as np

from idealobs.engine.array_types import Float64Array
from idealobs.engine.lumpy.imaging import Imaging
from idealobs.engine.lumpy.laplace_approximation import passes_deviance_test
from idealobs.engine.lumpy.mode_search import Mode, ModeSearch
from idealobs.engine.lumpy.posterior import Posterior
from idealobs.engine.lumpy.replica import MIN_SWEEP_COUNT, Replica
from idealobs.engine.mcmc.sampler import Trace
from idealobs.engine.scores import Flag, RunningEstimate, Score

_MAX_SEARCH_COUNT = 6
_MAX_MODES_PER_SEARCH = 3
_SWEEPS_PER_ROUND = 4
_HIGH_JUMP_STEP_RATIO, _LOW_JUMP_STEP_RATIO = 3.0, 0.25
"""Leapfrog steps of birth-death moves per leapfrog step of the other moves."""
_MIN_TEST_JUMP_COUNT, _NEGLIGIBLE_JUMP_LOG_ODDS = 4, -15.0
"""Births and deaths stop after this many, if every log acceptance ratio was below this value."""
_NEGLIGIBLE_WEIGHT = 0.004
_MIN_CONFIRMING_WEIGHT = 0.03
_LOG_EVIDENCE_SD = 1.5
_MAX_ERROR_RATIO = 1.5
"""A score is flagged if its standard error exceeds this multiple of `target_error`."""


class PooledEstimate(NamedTuple):
    """The evidence-weighted estimate over all replicas."""

    log_ratio: float
    weights: Float64Array
    """Each replica's fraction of the evidence, maximised over the two hypotheses."""
    variances: Float64Array
    """Each replica's contribution to the variance of `log_ratio`."""
    between_mode_error: float
    """The standard error due to uncertainty in the weights."""
    present_weights: Float64Array
    """Each replica's fraction of the signal-present evidence."""

    @property
    def error(self) -> float:
        return max(math.sqrt(self.variances.sum()), self.between_mode_error)


class HamiltonianSampler:
    """Estimates the log likelihood ratio of one image. Implements `Sampler`.

    Parameters
    ----------
    imaging : the object and noise model.
    image : shape `imaging.shape`.
    rng : the source of all random numbers.
    target_error : the standard error of log L at which to stop.
    step_budget : the leapfrog step count at which to stop.
    start_centres : in pixels, shape (lump_count, dimension_count), as in the audit. If None, a mode
        search finds them.
    """

    trace_quantity = "log likelihood ratio from one ramp of the signal"

    def __init__(
        self,
        imaging: Imaging,
        image: Float64Array,
        rng: np.random.Generator,
        *,
        target_error: float,
        step_budget: int,
        start_centres: Float64Array | None = None,
    ) -> None:
        self._posterior = Posterior(imaging, image)
        self._rng = rng
        self._target_error = target_error
        self._step_budget = step_budget
        self._start_centres = start_centres
        self._replicas_by_search: list[list[Replica]] = []
        self._replicas: list[Replica] = []
        self._has_good_fit = False

    @property
    def centres(self) -> Float64Array:
        if not self._replicas:
            return np.empty((0, self._posterior.image.ndim))
        return self._replicas[self._pool_estimates().weights.argmax()].ncmc_kernel.state.centres

    @property
    def acceptance_rate(self) -> float:
        switch_count = sum(replica.switch_count for replica in self._replicas)
        return sum(replica.accepted_switch_count for replica in self._replicas) / max(switch_count, 1)

    def get_traces(self) -> dict[str, Trace]:
        return {
            f"chain {chain_number}, from {len(replica.mode.centres)} lumps": replica.trace
            for chain_number, replica in enumerate(self._replicas, start=1)
            if replica.trace.values
        }

    def get_block_log_ratios(self) -> list[float]:
        return [
            block for replica in self._replicas for block in replica.estimator.estimate_block_log_ratios(32)
        ]

    def score_image(self) -> Generator[RunningEstimate | None, None, Score]:
        yield from self._run_search()
        yield from self._run_search()
        while True:
            pooled = self._pool_estimates()
            if self._posterior.total_step_count >= self._step_budget:
                break
            replica = self._select_next_replica(pooled)
            has_min_sweeps = replica is None or replica.estimator.sweep_count >= MIN_SWEEP_COUNT
            if has_min_sweeps and self._needs_search(pooled):
                yield from self._run_search()
            elif replica is None:
                break
            else:
                yield RunningEstimate(self._posterior.total_step_count, pooled.log_ratio)
                yield from self._sample_replica(replica, pooled)
        yield RunningEstimate(self._posterior.total_step_count, pooled.log_ratio)
        return Score(pooled.log_ratio, pooled.error, self._compute_flag(pooled))

    def _run_search(self) -> Iterator[None]:
        """Run one mode search and start a replica at each mode. Searches alternate between the hypotheses."""
        posterior = self._posterior
        search = ModeSearch(posterior, float(len(self._replicas_by_search) % 2), self._rng)
        if self._start_centres is None:
            modes = yield from search.find_modes(posterior.total_step_count + self._step_budget // 5)
        else:
            modes = [search.find_nearest_mode(self._start_centres)]
        self._has_good_fit = self._has_good_fit or self._passes_deviance_test(modes[0])
        replicas = yield from self._start_replicas(modes[:_MAX_MODES_PER_SEARCH])
        self._replicas_by_search.append(replicas)

    def _start_replicas(self, modes: list[Mode]) -> Generator[None, None, list[Replica]]:
        replicas = [self._create_replica(mode) for mode in modes]
        for replica in replicas:
            yield from replica.tune_parameters(self._max_switch_step_count)
        self._replicas += replicas
        return replicas

    def _create_replica(self, mode: Mode) -> Replica:
        return Replica(self._posterior, mode, self._rng)

    def _passes_deviance_test(self, mode: Mode) -> bool:
        imaging = self._posterior.imaging
        mean = imaging.render_background(mode.centres) + mode.signal_fraction * imaging.render_signal()
        return passes_deviance_test(imaging, self._posterior.image, mean)

    @property
    def _max_switch_step_count(self) -> int:
        return (self._step_budget - self._posterior.total_step_count) // 100

    def _sample_replica(self, replica: Replica, pooled: PooledEstimate) -> Iterator[None]:
        sweep_count = _SWEEPS_PER_ROUND
        if replica.needs_tuning:
            sweep_count = MIN_SWEEP_COUNT
            yield from replica.tune_parameters(self._max_switch_step_count)
        jump_step_ratio = self._select_jump_step_ratio(pooled)
        for _ in range(sweep_count):
            replica.run_sweep(jump_step_ratio)
            yield
        replica.update_estimate()

    def _select_jump_step_ratio(self, pooled: PooledEstimate) -> float:
        if self._is_lump_count_uncertain(pooled):
            return _HIGH_JUMP_STEP_RATIO
        # Propose a few births and deaths even if the lump count appears fixed, to test that assumption.
        kernels = [replica.ncmc_kernel for replica in self._replicas]
        is_confirmed = sum(kernel.jump_count for kernel in kernels) >= _MIN_TEST_JUMP_COUNT and all(
            kernel.max_jump_log_odds < _NEGLIGIBLE_JUMP_LOG_ODDS for kernel in kernels
        )
        return 0.0 if is_confirmed else _LOW_JUMP_STEP_RATIO

    def _is_lump_count_uncertain(self, pooled: PooledEstimate) -> bool:
        weighted_replicas = self._filter_replicas_by_weight(pooled, _NEGLIGIBLE_WEIGHT)
        lump_counts = {len(replica.mode.centres) for replica in weighted_replicas}
        return len(lump_counts) > 1 or any(replica.accepted_jump_count for replica in weighted_replicas)

    def _filter_replicas_by_weight(self, pooled: PooledEstimate, weight_threshold: float) -> list[Replica]:
        return [
            self._replicas[replica_index]
            for replica_index in np.flatnonzero(pooled.weights > weight_threshold)
        ]

    def _select_next_replica(self, pooled: PooledEstimate) -> Replica | None:
        """Return the replica to sample next, or None if every weighted replica has the minimum sweep count
        and `pooled.error < 0.8 * target_error`.
        """
        weighted_replicas = self._filter_replicas_by_weight(pooled, _NEGLIGIBLE_WEIGHT)
        least_sampled = min(weighted_replicas, key=lambda replica: replica.estimator.sweep_count)
        sweep_count = sum(replica.estimator.sweep_count for replica in weighted_replicas)
        if least_sampled.estimator.sweep_count < MIN_SWEEP_COUNT or sweep_count < 2 * MIN_SWEEP_COUNT:
            return least_sampled
        # Optional stopping selects underestimated errors, so the threshold is below the target.
        if pooled.error < 0.8 * self._target_error:
            return None
        if pooled.between_mode_error == pooled.error:
            return least_sampled
        variance_reductions = pooled.variances / [
            1 + replica.estimator.sweep_count for replica in self._replicas
        ]
        return self._replicas[variance_reductions.argmax()]

    def _needs_search(self, pooled: PooledEstimate) -> bool:
        """Return True until a mode passes the deviance test and two searches have found the best mode."""
        if self._start_centres is not None or len(self._replicas_by_search) >= _MAX_SEARCH_COUNT:
            return False
        min_relative_weight = _MIN_CONFIRMING_WEIGHT**self._posterior.log_evidence_error
        near_best = self._filter_replicas_by_weight(pooled, min_relative_weight * pooled.weights.max())
        return (
            not self._has_good_fit
            or sum(not set(near_best).isdisjoint(search) for search in self._replicas_by_search) < 2
        )

    def _pool_estimates(self) -> PooledEstimate:
        replicas = self._replicas
        log_evidences = np.array([replica.compute_log_evidences() for replica in replicas])
        log_ratios, mean_log_evidences = log_evidences[:, 1] - log_evidences[:, 0], log_evidences.mean(axis=1)
        has_mixed_lump_count, has_overlap = np.array(
            [(replica.has_mixed_lump_count, replica.has_overlap) for replica in replicas]
        ).T
        if np.any(has_mixed_lump_count & has_overlap):
            # Mixed replicas sample the same posterior, so those without overlap can be dropped.
            mean_log_evidences[has_mixed_lump_count] = np.where(
                has_overlap[has_mixed_lump_count],
                mean_log_evidences[has_mixed_lump_count & has_overlap].max(),
                -np.inf,
            )
        log_evidences = mean_log_evidences + np.outer([-0.5, 0.5], log_ratios)
        log_totals = np.logaddexp.reduce(log_evidences, axis=1)
        evidence_fractions = np.exp(log_evidences - log_totals[:, None])
        weights = evidence_fractions.max(axis=0)
        variances = (evidence_fractions.mean(axis=0) * [replica.error for replica in replicas]) ** 2
        between_mode_error = _LOG_EVIDENCE_SD * float(
            np.linalg.norm(evidence_fractions[1] - evidence_fractions[0])
        )
        log_ratio = float(log_totals[1] - log_totals[0])
        return PooledEstimate(log_ratio, weights, variances, between_mode_error, evidence_fractions[1])

    def _compute_flag(self, pooled: PooledEstimate) -> Flag:
        flag = Flag.NONE if self._has_good_fit else Flag.POOR_FIT
        best = self._replicas[pooled.weights.argmax()]
        if not best.has_overlap:
            flag |= Flag.STUCK
        if (
            pooled.error > _MAX_ERROR_RATIO * self._target_error
            or best.estimator.sweep_count < MIN_SWEEP_COUNT
        ):
            flag |= Flag.RIVAL_MODES if pooled.between_mode_error == pooled.error else Flag.IMPRECISE
        return flag
