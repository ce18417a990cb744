"""A replica whose signal is one of J equally likely variants.

The variant index j is part of the chain's state. While the signal is off, j is drawn from a proposal q (the
pseudo-prior of Carlin and Chib, 1995), and a switch's work includes log(J q_j). Bennett's estimator then
gives L = mean_j L_j for any q. If q_j is proportional to L_j, its variance is about that of one known signal.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from idealobs.engine.array_types import Float64Array
from idealobs.engine.lumpy.imaging import Imaging
from idealobs.engine.lumpy.mode_search import Mode
from idealobs.engine.lumpy.posterior import Posterior, StepCounter
from idealobs.engine.lumpy.replica import Replica
from idealobs.engine.lumpy.transition_kernels import NcmcKernel, Proposal, State, prepare_signal_switch
from idealobs.engine.mcmc.bennett_estimator import VariantBennettEstimator

_UNIFORM_PROPOSAL_FRACTION = 0.1
"""The weight of the uniform component of q, which keeps underestimated variants reachable."""
_PROBE_LOG_MARGINS = (math.inf, 4.0)
"""A variant with n switches is probed if its log L_j is within `_PROBE_LOG_MARGINS[n]` of the maximum."""
_UPDATE_GROWTH_FACTOR = 1.3
"""The estimates of the variants are updated whenever the switch count has grown by this factor."""


class VariantPosterior(Posterior):
    """The posterior under one variant. All of `siblings` share a step counter and grid refinements."""

    def __init__(
        self, imaging: Imaging, image: Float64Array, step_counter: StepCounter, siblings: Sequence[Posterior]
    ) -> None:
        super().__init__(imaging, image, step_counter)
        self._siblings = siblings

    def refine_grid(self) -> bool:
        return sum(Posterior.refine_grid(sibling) for sibling in self._siblings) > 0


def build_variant_posteriors(variants: Sequence[Imaging], image: Float64Array) -> list[Posterior]:
    """Return the posterior of `image`, shape `variants[0].shape`, under each of `variants`."""
    posteriors: list[Posterior] = []
    step_counter = StepCounter()
    posteriors.extend(VariantPosterior(imaging, image, step_counter, posteriors) for imaging in variants)
    return posteriors


class VariantKernel(NcmcKernel):
    """NCMC moves over the lumps, the hypothesis and the variant. `estimator` records each switch's work.

    Parameters
    ----------
    posteriors : one per variant.
    variant_index, mode : the initial state.
    initial_log_ratios : an approximation of each log L_j, shape (variant_count,).
    rng : the source of all random numbers.
    """

    def __init__(
        self,
        posteriors: Sequence[Posterior],
        variant_index: int,
        mode: Mode,
        initial_log_ratios: Float64Array,
        rng: np.random.Generator,
    ) -> None:
        super().__init__(posteriors[variant_index], mode.centres, mode.signal_fraction, rng)
        self.estimator = VariantBennettEstimator(initial_log_ratios)
        self._posteriors, self._variant_index = posteriors, variant_index
        self._log_contrasts = [prepare_signal_switch(posterior, mode.centres) for posterior in posteriors]
        self.adapt_proposal()

    def compute_log_weights(self) -> Float64Array:
        """Return the estimated log posterior probability of each variant, shape (variant_count,)."""
        log_weights: Float64Array = self.estimator.log_ratios - np.logaddexp.reduce(self.estimator.log_ratios)
        return log_weights

    def adapt_proposal(self) -> None:
        """Target the equal-weight mixture, with a proposal that follows the current estimates."""
        weights = np.exp(self.compute_log_weights())
        probabilities = weights + _UNIFORM_PROPOSAL_FRACTION * (1 / weights.size - weights)
        self.set_proposal(probabilities, np.log(weights.size * probabilities))

    def set_proposal(self, probabilities: Float64Array, work_offsets: Float64Array) -> None:
        """Propose variant j with weight `probabilities[j]`; add `work_offsets[j]` to its forward work."""
        self._cumulative_probabilities = np.cumsum(probabilities)
        self._work_offsets: list[float] = work_offsets.tolist()

    def select_variant(self, variant_index: int) -> None:
        """Make `variant_index` the next signal to switch on. No effect while the signal is on."""
        if not self.state.signal_fraction:
            self._variant_index = variant_index
            self.posterior = self._posteriors[variant_index]
            self._log_contrast = self._log_contrasts[variant_index]

    def propose_state(
        self,
        start: State,
        step_count: int,
        signal_fraction: float,
        birth_index: int = -1,
        death_index: int = -1,
    ) -> Proposal:
        state, work = super().propose_state(start, step_count, signal_fraction, birth_index, death_index)
        return Proposal(state, work + self._get_work_offset(signal_fraction - start.signal_fraction))

    def run_switch_step(self, step_count: int, bias: float) -> float:
        is_forward, cumulative = not self.state.signal_fraction, self._cumulative_probabilities
        # One variant consumes no random number, so its chain equals that of the known signal.
        if is_forward and cumulative.size > 1:
            self.select_variant(int(cumulative.searchsorted(self._rng.random() * cumulative[-1])))
        work = super().run_switch_step(step_count, bias)
        offset = self._get_work_offset(1 if is_forward else -1)
        self.estimator.add_work(self._variant_index, work - offset, is_forward)
        return work

    def probe_variant(self, variant_index: int, step_count: int) -> None:
        """Record the work of switching `variant_index` on, without moving. Requires a signal-absent state."""
        self.select_variant(variant_index)
        work = super().propose_state(self.state, step_count, 1.0).work
        self.estimator.add_work(variant_index, work, is_forward=True)

    def _get_work_offset(self, signal_change: float) -> float:
        return signal_change * self._work_offsets[self._variant_index]


class VariantReplica(Replica):
    """A replica whose `log_ratio` is log mean_j L_j. The parameters are those of `VariantKernel`."""

    ncmc_kernel: VariantKernel

    def __init__(
        self,
        posteriors: Sequence[Posterior],
        variant_index: int,
        mode: Mode,
        initial_log_ratios: Float64Array,
        rng: np.random.Generator,
    ) -> None:
        super().__init__(posteriors[variant_index], mode, rng)
        self.ncmc_kernel = VariantKernel(posteriors, variant_index, mode, initial_log_ratios, rng)
        self._mode_variant_index = variant_index
        self._next_update_switch_count = 0.0
        self._is_probing = False

    @property
    def _needs_hmc_step(self) -> bool:
        # The fit around every candidate location has to decorrelate, which lowers the error measurably.
        return self.ncmc_kernel.estimator.log_ratios.size > 1 or super()._needs_hmc_step

    def compute_log_evidences(self) -> tuple[float, float]:
        absent, present = super().compute_log_evidences()
        # The evidence of a signal-present mode is that of its own variant, not that of the mixture.
        log_weights = self.ncmc_kernel.compute_log_weights()
        offset = self.mode.signal_fraction * (
            log_weights[self._mode_variant_index] + math.log(log_weights.size)
        )
        return absent - offset, present - offset

    def tune_parameters(self, max_switch_step_count: int) -> Iterator[None]:
        """Tune on the most probable variant. The work values of earlier parameters are discarded."""
        ncmc_kernel = self.ncmc_kernel
        ncmc_kernel.select_variant(int(ncmc_kernel.estimator.log_ratios.argmax()))
        ncmc_kernel.estimator = VariantBennettEstimator(ncmc_kernel.estimator.log_ratios)
        self._next_update_switch_count = 0.0
        self._is_probing = ncmc_kernel.estimator.log_ratios.size > 1
        yield from super().tune_parameters(max_switch_step_count)

    def run_sweep(self, jump_step_ratio: float) -> None:
        super().run_sweep(jump_step_ratio)
        if self._is_probing and not self.ncmc_kernel.state.signal_fraction:
            self._probe_variants()

    def update_estimate(self) -> None:
        super().update_estimate()
        if self.switch_count >= self._next_update_switch_count:
            self._next_update_switch_count = _UPDATE_GROWTH_FACTOR * self.switch_count
            self._update_proposal()

    def sample_variants(
        self, probabilities: Float64Array, sweep_count: int, jump_step_ratio: float
    ) -> Iterator[None]:
        """Refine the variants' estimates in proportion to `probabilities`, yielding after each sweep.

        Each variant is biased by its own log L_j, so these sweeps do not contribute to `log_ratio`.
        """
        ncmc_kernel = self.ncmc_kernel
        ncmc_kernel.set_proposal(probabilities, ncmc_kernel.estimator.log_ratios)
        for _ in range(sweep_count):
            self._run_birth_death_steps(jump_step_ratio)
            for _ in range(2):
                ncmc_kernel.run_switch_step(self._switch_step_count, bias=0.0)
            ncmc_kernel.run_hmc_step(self._hmc_step_count)
            yield
        self._update_proposal()

    def _probe_variants(self) -> None:
        """Measure the variants with the fewest switches, since their initial estimates can be far too low."""
        estimator = self.ncmc_kernel.estimator
        deficits = estimator.log_ratios.max() - estimator.log_ratios
        for switch_count, margin in enumerate(_PROBE_LOG_MARGINS):
            indices = np.flatnonzero((estimator.switch_counts == switch_count) & (deficits < margin))
            if indices.size:
                for variant_index in indices.tolist():
                    self.ncmc_kernel.probe_variant(variant_index, self._switch_step_count)
                self._update_proposal()
                return
        self._is_probing = False

    def _update_proposal(self) -> None:
        self.ncmc_kernel.estimator.update_estimates()
        self.ncmc_kernel.adapt_proposal()
