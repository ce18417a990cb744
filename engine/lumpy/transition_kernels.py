"""Markov transition kernels over the lump centres and the two hypotheses.

Every move is one Hamiltonian trajectory, during which the signal or one lump can be switched on or off slowly
enough for the other lumps to relax. Its work W is the energy increase, and it is accepted with probability
min(1, odds exp(-W)) for the prior odds. This is nonequilibrium candidate Monte Carlo (NCMC; Nilmeier, Crooks,
Minh and Chodera, 2011).
"""

import math
from typing import NamedTuple

import numpy as np

from idealobs.engine.array_types import Float64Array
from idealobs.engine.lumpy.leapfrog import SwitchingSchedule
from idealobs.engine.lumpy.posterior import Posterior


class State(NamedTuple):
    centres: Float64Array
    signal_fraction: float
    """0 for signal-absent, 1 for signal-present."""
    log_likelihood: float


class Proposal(NamedTuple):
    state: State
    work: float


def prepare_signal_switch(posterior: Posterior, centres: Float64Array) -> float:
    """Return the log contrast of the signal on lumps at `centres`, and refine the grid if it is high."""
    log_contrast = posterior.imaging.compute_log_contrast(centres)
    if abs(log_contrast) > 0.5:
        posterior.refine_grid_for_signal()
    return log_contrast


class NcmcKernel:
    """NCMC moves, each of which leaves the joint posterior of lumps and hypothesis invariant.

    Parameters
    ----------
    posterior : the target distribution.
    centres : initial centres in pixels, shape (lump_count, dimension_count).
    signal_fraction : the initial hypothesis, 0 or 1.
    rng : the source of all random numbers.
    """

    def __init__(
        self, posterior: Posterior, centres: Float64Array, signal_fraction: float, rng: np.random.Generator
    ) -> None:
        self.posterior, self._rng = posterior, rng
        self.state = State(
            centres, signal_fraction, posterior.compute_log_likelihood(centres, signal_fraction)
        )
        self._log_contrast = prepare_signal_switch(posterior, centres)
        self.jump_count, self.max_jump_log_odds = 0, -math.inf
        """The number of births and deaths proposed, and the maximum of their log acceptance ratios."""
        # The variance of the energy error is proportional to the coordinate count over the ramp's square.
        self.ramp_step_count = max(4.0, 1.6 * math.sqrt(centres.size))
        # At low counts the forces vary within a step, and boundary reflections are more frequent.
        self.step_size = (
            posterior.min_length_scale * posterior.relative_step_size / (1 + 4 / posterior.stiffness)
        )

    def propose_state(
        self,
        start: State,
        step_count: int,
        signal_fraction: float,
        birth_index: int = -1,
        death_index: int = -1,
    ) -> Proposal:
        """Integrate `step_count` leapfrog steps from `start` with resampled momenta.

        Parameters
        ----------
        signal_fraction : the signal amplitude at the end of the trajectory, 0 or 1.
        birth_index, death_index : rows of `start.centres` to switch on and off; -1 for none.
        """
        centres, momenta = start.centres.copy(), self._rng.standard_normal(start.centres.shape)
        energy = np.vdot(momenta, momenta) / 2 - start.log_likelihood
        # Jitter the step size, to avoid resonance between the trajectory length and an oscillation.
        step_size = self.step_size * (0.9 + 0.2 * self._rng.random())
        schedule = SwitchingSchedule(
            step_count,
            step_size,
            start.signal_fraction,
            signal_fraction,
            birth_index,
            death_index,
            self._log_contrast,
            ramp_step_count=min(self.ramp_step_count, step_count / 2),
        )
        self.posterior.integrate_leapfrog(schedule, centres, momenta)
        if death_index >= 0:
            centres = np.delete(centres, death_index, axis=0)
        end = State(centres, signal_fraction, self.posterior.compute_log_likelihood(centres, signal_fraction))
        return Proposal(end, float(np.vdot(momenta, momenta) / 2 - end.log_likelihood - energy))

    def accept_or_reject(self, proposal: Proposal, log_odds: float) -> bool:
        """Apply the Metropolis test to `proposal` with prior `log_odds`; return whether it was accepted."""
        accepted = self._rng.standard_exponential() > proposal.work - log_odds
        if accepted:
            self.state = proposal.state
        return accepted

    def run_hmc_step(self, step_count: int) -> float:
        """Run one HMC trajectory of `step_count` steps. Return the work, which is all integration error."""
        proposal = self.propose_state(self.state, step_count, self.state.signal_fraction)
        self.accept_or_reject(proposal, 0.0)
        return proposal.work

    def run_switch_step(self, step_count: int, bias: float) -> float:
        """Propose the other hypothesis in `step_count` steps, at signal odds exp(-bias); return the work."""
        signal_fraction = 1 - self.state.signal_fraction
        proposal = self.propose_state(self.state, step_count, signal_fraction)
        self.accept_or_reject(proposal, -bias if signal_fraction else bias)
        return proposal.work

    def run_birth_death_step(self, step_count: int) -> bool:
        """Propose a birth or a death over `step_count` steps, and return whether it was accepted."""
        centres, signal_fraction, log_likelihood = self.state
        imaging, lump_count = self.posterior.imaging, len(centres)
        if self._rng.random() < 0.5:
            if imaging.mean_lumps == 0:
                return False
            new_centre = self._rng.random(len(imaging.shape)) * np.array(imaging.shape)
            start = State(np.vstack([centres, new_centre]), signal_fraction, log_likelihood)
            return self._accept_or_reject_jump(
                self.propose_state(start, step_count, signal_fraction, birth_index=lump_count),
                self.compute_log_birth_odds(lump_count),
            )
        if lump_count == 0:
            return False
        proposal = self.propose_state(
            self.state, step_count, signal_fraction, death_index=int(self._rng.integers(lump_count))
        )
        return self._accept_or_reject_jump(proposal, -self.compute_log_birth_odds(lump_count - 1))

    def _accept_or_reject_jump(self, proposal: Proposal, log_odds: float) -> bool:
        self.jump_count += 1
        self.max_jump_log_odds = max(self.max_jump_log_odds, log_odds - proposal.work)
        return self.accept_or_reject(proposal, log_odds)

    def compute_log_birth_odds(self, lump_count: int) -> float:
        """Return log(P(lump_count + 1) / P(lump_count)) under the Poisson prior."""
        return math.log(self.posterior.imaging.mean_lumps) - math.log(lump_count + 1)
