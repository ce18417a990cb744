"""A self-tuning NCMC chain that starts at one mode and estimates the likelihood ratio there."""

import math
import statistics
from collections.abc import Iterator

import numpy as np

from idealobs.engine.lumpy.mode_search import Mode
from idealobs.engine.lumpy.posterior import Posterior
from idealobs.engine.lumpy.transition_kernels import NcmcKernel
from idealobs.engine.mcmc.bennett_estimator import BennettEstimator
from idealobs.engine.mcmc.sampler import Trace

MIN_SWEEP_COUNT = 12
"""The minimum sweep count for a reliable standard error."""

_HMC_LENGTH, _SWITCH_LENGTH, _JUMP_LENGTH = 0.26, 0.8, 2.6
"""The initial trajectory lengths: the distance that a lump of unit speed moves, in lump widths."""
_MAX_TUNING_ROUNDS = 16
_MAX_ENERGY_ERROR = 0.6
_MAX_DISSIPATION = 1.5
_MIN_OVERLAP = 0.15
_MIN_SWITCH_ACCEPTANCE = 0.6
_MIN_JUMPS_FOR_MIXING = 6


class Replica:
    """A chain on `posterior` that starts at `mode` and samples from `rng`.

    Until `has_overlap` is True, `log_ratio` is the bound from the pilot switches.
    """

    def __init__(self, posterior: Posterior, mode: Mode, rng: np.random.Generator) -> None:
        self.mode = mode
        self.ncmc_kernel = NcmcKernel(posterior, mode.centres, mode.signal_fraction, rng)
        self.trace = Trace()
        self.estimator = BennettEstimator(0.0)
        self.log_ratio, self.error = 0.0, math.inf
        self.switch_count = self.accepted_switch_count = self.accepted_jump_count = 0
        steps_per_width = posterior.stiffness / posterior.relative_step_size
        # The two ramps of a trajectory run at two thirds of the full step size on average.
        ramp_loss = 2 / 3 * self.ncmc_kernel.ramp_step_count
        self._hmc_step_count = _clip_step_count(_HMC_LENGTH * steps_per_width + ramp_loss, 8, 400)
        self._switch_step_count = _clip_step_count(_SWITCH_LENGTH * steps_per_width + ramp_loss, 20, 1000)
        self._jump_step_count = _clip_step_count(_JUMP_LENGTH * steps_per_width + ramp_loss, 8, 1000)
        self._pending_jump_count = 0.0
        self._refinement_count = 0
        self._retune_interval_sweeps = MIN_SWEEP_COUNT

    @property
    def has_mixed_lump_count(self) -> bool:
        """Whether enough births and deaths were accepted for the state to be independent of `mode`."""
        return self.accepted_jump_count >= _MIN_JUMPS_FOR_MIXING

    @property
    def has_overlap(self) -> bool:
        """Whether the forward and reverse work distributions overlap enough for Bennett's estimator."""
        return self.estimator.overlap > 0.01

    @property
    def needs_tuning(self) -> bool:
        """Whether the overlap is below `_MIN_OVERLAP`, so that the bias or switch length needs retuning."""
        return (
            self.estimator.sweep_count >= self._retune_interval_sweeps
            and self.estimator.overlap < _MIN_OVERLAP
        )

    @property
    def _needs_hmc_step(self) -> bool:
        """Whether too few switches are accepted to move the lumps without an HMC step in each sweep."""
        return self.accepted_switch_count < _MIN_SWITCH_ACCEPTANCE * self.switch_count

    def compute_log_evidences(self) -> tuple[float, float]:
        """Return the log evidence of `mode` under the signal-absent and signal-present hypotheses."""
        absent_log_evidence = self.mode.log_evidence - self.mode.signal_fraction * self.log_ratio
        return absent_log_evidence, absent_log_evidence + self.log_ratio

    def tune_parameters(self, max_switch_step_count: int) -> Iterator[None]:
        """Reduce the energy error and the dissipation to their thresholds, yielding after each round.

        Switches are lengthened to at most `max_switch_step_count` leapfrog steps.
        """
        if self.estimator.sweep_count:
            # Back off: tuning discards the samples, and some images have low overlap with any parameters.
            self._retune_interval_sweeps *= 4
            if abs(self.log_ratio - self.estimator.bias) < 1:
                self._lengthen_switch(2, max_switch_step_count)
        # Warm-up: 3 HMC steps move the state from the mode into the typical set.
        for _ in range(3):
            self.ncmc_kernel.run_hmc_step(self._hmc_step_count)
        for _ in range(_MAX_TUNING_ROUNDS):
            yield
            if self._measure_energy_error(self._hmc_step_count, 5) > _MAX_ENERGY_ERROR:
                self._refine_integrator()
            elif (dissipation := self._run_pilot_switches()) < _MAX_DISSIPATION:
                return
            elif self._measure_energy_error(self._switch_step_count, 3) > max(
                _MAX_ENERGY_ERROR, dissipation / 3
            ):
                self._refine_integrator()
            elif not self._lengthen_switch(2 if dissipation < 6 else 4, max_switch_step_count):
                return
        self._run_pilot_switches()

    def run_sweep(self, jump_step_ratio: float) -> None:
        """Run two switches, and about `jump_step_ratio` times their cost in birth-death steps."""
        ncmc_kernel = self.ncmc_kernel
        self._run_birth_death_steps(jump_step_ratio)
        work_values = []
        for _ in range(2):
            signal_fraction = ncmc_kernel.state.signal_fraction
            work = ncmc_kernel.run_switch_step(self._switch_step_count, self.estimator.bias)
            self.estimator.add_work(work, is_forward=signal_fraction == 0)
            work_values.append(work if signal_fraction else -work)
            self.switch_count += 1
            self.accepted_switch_count += ncmc_kernel.state.signal_fraction != signal_fraction
        if self._needs_hmc_step:
            ncmc_kernel.run_hmc_step(self._hmc_step_count)
        self.estimator.end_sweep()
        self.trace.append_values(work_values)

    def update_estimate(self) -> None:
        """Update `log_ratio` and `error` from Bennett's estimator if `has_overlap` is True."""
        if self.has_overlap:
            self.log_ratio, self.error = self.estimator.estimate_log_ratio()

    def _run_birth_death_steps(self, jump_step_ratio: float) -> None:
        self._pending_jump_count += (
            jump_step_ratio * (2 * self._switch_step_count + self._hmc_step_count) / self._jump_step_count
        )
        while self._pending_jump_count >= 1:
            self._pending_jump_count -= 1
            self.accepted_jump_count += self.ncmc_kernel.run_birth_death_step(self._jump_step_count)

    def _measure_energy_error(self, step_count: int, trajectory_count: int) -> float:
        return statistics.median(
            abs(self.ncmc_kernel.run_hmc_step(step_count)) for _ in range(trajectory_count)
        )

    def _refine_integrator(self) -> None:
        """Alternately reduce the step size and refine the grid, since either can cause the energy error."""
        self._refinement_count += 1
        if self._refinement_count % 2 or not self.ncmc_kernel.posterior.refine_grid():
            self.ncmc_kernel.step_size *= 0.7

    def _lengthen_switch(self, factor: int, max_switch_step_count: int) -> bool:
        previous_count = self._switch_step_count
        self._switch_step_count = max(previous_count, min(factor * previous_count, max_switch_step_count))
        return self._switch_step_count > previous_count

    def _run_pilot_switches(self) -> float:
        """Run 3 round trips from a fixed state, reset the estimator, and return the dissipated work."""
        outbound_work, return_work = np.array([self._measure_round_trip_work() for _ in range(3)]).T
        sign = 1 if self.ncmc_kernel.state.signal_fraction else -1
        dissipation = abs(statistics.median(outbound_work + return_work)) / 2
        self.estimator = BennettEstimator(
            self.log_ratio if self.error < 1 else sign * statistics.median(outbound_work - return_work) / 2
        )
        if max(dissipation, 1.0) < self.error:
            # The return switch may start in another mode, so only the outbound work applies to this mode.
            self.log_ratio, self.error = sign * statistics.median(outbound_work), max(dissipation, 1.0)
        return float(dissipation)

    def _measure_round_trip_work(self) -> tuple[float, float]:
        ncmc_kernel, initial_state = self.ncmc_kernel, self.ncmc_kernel.state
        proposal = ncmc_kernel.propose_state(
            initial_state, self._switch_step_count, 1 - initial_state.signal_fraction
        )
        return_proposal = ncmc_kernel.propose_state(
            proposal.state, self._switch_step_count, initial_state.signal_fraction
        )
        return proposal.work, return_proposal.work


def _clip_step_count(requested_count: float, min_count: int, max_count: int) -> int:
    return round(min(max(requested_count, min_count), max_count))
