"""A parallel tempering reference for Poisson images whose lump count is uncertain.

It uses no mode search or mode weights. A Poisson likelihood to the power beta is that of the image scaled by
beta, so the tempered levels are lower-count copies, the last of which accepts births and deaths frequently.
"""

import math
from typing import NamedTuple

import numpy as np

from idealobs.engine.lumpy.imaging import Imaging
from idealobs.engine.lumpy.mode_search import Mode
from idealobs.engine.lumpy.posterior import Posterior
from idealobs.engine.lumpy.replica import Replica
from idealobs.engine.lumpy.transition_kernels import NcmcKernel, State
from idealobs.engine.mcmc.bennett_estimator import BennettEstimator
from idealobs.engine.scores import run_to_completion

MIN_RENEWAL_COUNT = 20

_MIN_PEAK_COUNTS = 1.0
"""The lump peak at the highest temperature, in counts."""
_MAX_LOG_BETA_STEP = 0.3
"""The maximum difference in log beta between adjacent levels."""
_JUMPS_PER_SWEEP = 3
_SWEEPS_PER_ROUND = 40
_MAX_ROUND_COUNT = 100
_MAX_SWITCH_STEP_COUNT = 1000


class Reference(NamedTuple):
    log_ratio: float
    standard_error: float
    renewal_count: int
    """The number of times a state reached beta = 1 with a birth or death since it was last at that level."""


def compute_tempered_score(
    imaging: Imaging,
    image: np.ndarray,
    start: np.ndarray,
    rng: np.random.Generator,
    target_error: float,
) -> Reference:
    """Sample from centres `start` until the error is at most `target_error`, with enough renewals."""
    tempering = _ParallelTempering(imaging, image, start, rng)
    tempering.run_round()
    replica = tempering.replica
    replica.estimator, tempering.renewal_count = BennettEstimator(replica.log_ratio), 0
    for round_count in range(1, _MAX_ROUND_COUNT + 1):
        tempering.run_round()
        # The pilot switches gave a poor bias, so retune and reset the estimate.
        if not replica.has_overlap:
            run_to_completion(replica.tune_parameters(_MAX_SWITCH_STEP_COUNT))
            replica.error, tempering.renewal_count = math.inf, 0
        if round_count > 2 and tempering.renewal_count >= MIN_RENEWAL_COUNT and replica.error <= target_error:
            break
    return Reference(replica.log_ratio, replica.error, tempering.renewal_count)


class _ParallelTempering:
    def __init__(self, imaging: Imaging, image: np.ndarray, start: np.ndarray, rng: np.random.Generator):
        log_beta_range = max(math.log(imaging.lump.peak / _MIN_PEAK_COUNTS), 0)
        self._betas = np.exp(
            -np.linspace(0, log_beta_range, 1 + math.ceil(log_beta_range / _MAX_LOG_BETA_STEP))
        ).tolist()
        self._total_counts, self._rng = float(image.sum()), rng
        self.replica = Replica(Posterior(imaging, image), Mode(start, 0.0, 0.0, 0.0), rng)
        run_to_completion(self.replica.tune_parameters(_MAX_SWITCH_STEP_COUNT))
        tempered_kernels = [
            NcmcKernel(_build_tempered_posterior(imaging, image, beta), start, 0.0, rng)
            for beta in self._betas[1:]
        ]
        self._ncmc_kernels = [self.replica.ncmc_kernel, *tempered_kernels]
        self._has_jumped = [False] * len(self._ncmc_kernels)
        self.renewal_count = 0

    def run_round(self) -> None:
        for sweep_index in range(_SWEEPS_PER_ROUND):
            self._run_sweep(sweep_index % 2)
        self.replica.update_estimate()

    def _run_sweep(self, parity: int) -> None:
        """Update every level, then propose swaps between the adjacent pairs selected by `parity`."""
        previous_jump_count = self.replica.accepted_jump_count
        # With many levels the renewals dominate the run time, so measure the ratio on alternate sweeps.
        if is_measuring := parity == 0 or len(self._ncmc_kernels) == 1:
            self.replica.run_sweep(jump_step_ratio=1.0)
        self._has_jumped[0] = self.replica.accepted_jump_count > previous_jump_count
        for ncmc_kernel in self._ncmc_kernels[is_measuring:]:
            ncmc_kernel.run_hmc_step(max(8, round(0.4 * ncmc_kernel.posterior.stiffness)))
        hottest_kernel = self._ncmc_kernels[-1]
        for _ in range(_JUMPS_PER_SWEEP):
            self._has_jumped[-1] |= hottest_kernel.run_birth_death_step(
                round(4 * hottest_kernel.posterior.stiffness)
            )
        for level_index in range(parity, len(self._ncmc_kernels) - 1, 2):
            self._try_swap(level_index, level_index + 1)
        self.renewal_count += self._has_jumped[0]

    def _try_swap(self, first_index: int, second_index: int) -> None:
        energy_difference = self._compute_energy(second_index) - self._compute_energy(first_index)
        if (
            self._rng.standard_exponential()
            > (self._betas[first_index] - self._betas[second_index]) * energy_difference
        ):
            swapped_states = (
                self._rescale_state(second_index, target_index=first_index),
                self._rescale_state(first_index, target_index=second_index),
            )
            self._ncmc_kernels[first_index].state, self._ncmc_kernels[second_index].state = swapped_states
            self._has_jumped[first_index], self._has_jumped[second_index] = (
                self._has_jumped[second_index],
                self._has_jumped[first_index],
            )

    def _compute_log_likelihood(self, level_index: int) -> float:
        """Return the untempered log likelihood of the state at `level_index`."""
        beta = self._betas[level_index]
        return self._ncmc_kernels[level_index].state.log_likelihood / beta - self._total_counts * math.log(
            beta
        )

    def _compute_energy(self, level_index: int) -> float:
        return self.replica.estimator.bias * self._ncmc_kernels[
            level_index
        ].state.signal_fraction - self._compute_log_likelihood(level_index)

    def _rescale_state(self, level_index: int, target_index: int) -> State:
        beta = self._betas[target_index]
        log_likelihood = beta * (
            self._compute_log_likelihood(level_index) + self._total_counts * math.log(beta)
        )
        return self._ncmc_kernels[level_index].state._replace(log_likelihood=log_likelihood)


def _build_tempered_posterior(imaging: Imaging, image: np.ndarray, beta: float) -> Posterior:
    lump, signal = (blob._replace(peak=beta * blob.peak) for blob in (imaging.lump, imaging.signal))
    return Posterior(
        imaging._replace(lump=lump, signal=signal, stray_counts=beta * imaging.stray_counts), beta * image
    )
