"""The Metropolis chain of Kupinski, Hoppin, Clarkson and Barrett (2003), initialised at the true lumps.

It samples backgrounds from the signal-absent posterior, and estimates L as the mean of their background-known
likelihood ratios. The object is a list of slots, each a centre that is active or inactive.
"""

import math
from collections.abc import Generator
from typing import NamedTuple

import numpy as np

from idealobs.engine.array_types import Float64Array
from idealobs.engine.jit import inline_kernel, kernel
from idealobs.engine.lumpy.imaging import Imaging
from idealobs.engine.lumpy.likelihood import (
    Likelihood,
    add_lump,
    allocate_profiles,
    build_likelihood,
    compute_gain_upper_bound,
    compute_log_likelihood,
    fill_profiles,
    sum_lumps,
)
from idealobs.engine.mcmc.sampler import Trace
from idealobs.engine.scores import Flag, RunningEstimate, Score

_BLOCK_COUNT = 50
_BATCH_COUNT = 10
"""Number of batches of blocks for the standard error, since single blocks are strongly correlated."""
_PIXELS_PER_CHUNK = 1 << 26
_MIN_MOVES_PER_LUMP = 10
_MIN_SQUARED_JUMP_PER_LUMP = 200
"""In units of the posterior's minimum length scale squared. The paper's settings give thousands."""


class MetropolisSettings(NamedTuple):
    """Parameters of `MetropolisChain`. `step_sd` and `start_jitter` are in pixels."""

    iteration_count: int
    burn_in_count: int
    step_sd: float
    mean_flip_count: float
    """The mean number of slots toggled per iteration."""
    slots_per_lump: int
    start_jitter: float
    as_published: bool


class _RandomVariates(NamedTuple):
    """The random variates for one chunk of iterations, with one row per iteration or per flip."""

    flip_counts: Float64Array
    flipped_slots: Float64Array
    new_centres: Float64Array
    moved_lumps: Float64Array
    displacements: Float64Array
    log_uniforms: Float64Array


class MetropolisChain:
    """The Metropolis chain for one image. Implements `Sampler`.

    Parameters
    ----------
    imaging : the object and noise model.
    image : shape `imaging.shape`.
    true_centres : initial centres in pixels, shape (lump_count, dimension_count).
    settings : chain length and proposal parameters.
    rng : the source of all random numbers.
    """

    trace_quantity = "log likelihood ratio with the background known"

    def __init__(
        self,
        imaging: Imaging,
        image: Float64Array,
        true_centres: Float64Array,
        settings: MetropolisSettings,
        rng: np.random.Generator,
    ) -> None:
        self._imaging, self._settings, self._rng = imaging, settings, rng
        self._likelihood = build_likelihood(imaging, image)
        self._slot_count = math.ceil(settings.slots_per_lump * max(len(true_centres), imaging.mean_lumps, 1))
        jitter = settings.start_jitter * rng.standard_normal(true_centres.shape)
        self.centres: Float64Array = np.clip(true_centres + jitter, 0, imaging.shape)
        self._trace = Trace()
        self._block_log_ratios: list[float] = []
        self._iteration_count = self._move_count = 0
        self._squared_jump_sum = 0.0

    @property
    def acceptance_rate(self) -> float:
        return self._move_count / max(self._iteration_count, 1)

    def get_traces(self) -> dict[str, Trace]:
        return {"chain": self._trace}

    def get_block_log_ratios(self) -> list[float]:
        return list(self._block_log_ratios)

    def score_image(self) -> Generator[RunningEstimate | None, None, Score]:
        for chunk_size in self._split_iterations(self._settings.burn_in_count):
            self.run_iterations(chunk_size)
            yield None
        log_total, completed_count = -math.inf, 0
        for block_size in np.diff(
            np.linspace(0, self._settings.iteration_count, _BLOCK_COUNT + 1).astype(int)
        ).tolist():
            block_log_total = -math.inf
            for chunk_size in self._split_iterations(block_size):
                log_ratios = self.run_iterations(chunk_size)
                self._trace.append_values(log_ratios)
                block_log_total = np.logaddexp(block_log_total, _compute_log_sum_exp(log_ratios))
                completed_count += chunk_size
                yield RunningEstimate(
                    completed_count,
                    float(np.logaddexp(log_total, block_log_total)) - math.log(completed_count),
                )
            log_total = np.logaddexp(log_total, block_log_total)
            self._block_log_ratios.append(float(block_log_total) - math.log(block_size))
        return Score(
            float(log_total) - math.log(completed_count),
            self._estimate_standard_error(),
            self._compute_flag(),
        )

    def run_iterations(self, iteration_count: int) -> Float64Array:
        """Advance the chain and return the background-known log ratios, shape (iteration_count,)."""
        variates = self._sample_variates(iteration_count)
        centres = np.vstack([self.centres, variates.new_centres, self._likelihood.field])
        log_ratios = np.empty(iteration_count)
        lump_count, move_count, squared_jump_sum = _run_iterations(
            self._likelihood, centres, len(self.centres), self._compute_log_odds(), variates, log_ratios
        )
        self.centres = centres[:lump_count]
        self._iteration_count += iteration_count
        self._move_count += move_count
        self._squared_jump_sum += squared_jump_sum
        return log_ratios

    def _compute_log_odds(self) -> float:
        """Return the log prior odds that a slot is active. `as_published` omits the combinatorial factor."""
        mean = self._imaging.mean_lumps
        odds_denominator = (
            math.prod(self._imaging.shape) if self._settings.as_published else self._slot_count - mean
        )
        return math.log(max(mean / odds_denominator, 1e-300))

    def _sample_variates(self, iteration_count: int) -> _RandomVariates:
        rng, shape = self._rng, self._imaging.shape
        flip_counts = rng.binomial(
            self._slot_count, self._settings.mean_flip_count / self._slot_count, iteration_count
        )
        return _RandomVariates(
            flip_counts.astype(np.float64),
            rng.random(flip_counts.sum()) * self._slot_count,
            # An inactive slot's centre follows the prior, so it is sampled only on activation.
            rng.random((flip_counts.sum(), len(shape))) * shape,
            rng.random(iteration_count),
            rng.normal(0, self._settings.step_sd, (iteration_count, len(shape))),
            -rng.standard_exponential(iteration_count),
        )

    def _split_iterations(self, iteration_count: int) -> Generator[int, None, None]:
        max_chunk_size = max(1, min(10_000, _PIXELS_PER_CHUNK // self._likelihood.image.size))
        for start in range(0, iteration_count, max_chunk_size):
            yield min(max_chunk_size, iteration_count - start)

    def _estimate_standard_error(self) -> float:
        """Return the jackknife standard error. It omits rare large ratios that the chain has not sampled."""
        batches = np.logaddexp.reduce(np.reshape(self._block_log_ratios, (_BATCH_COUNT, -1)), axis=1)
        leave_one_out = [
            _compute_log_sum_exp(np.delete(batches, batch_index)) for batch_index in range(_BATCH_COUNT)
        ]
        return math.sqrt((_BATCH_COUNT - 1) * np.var(leave_one_out))

    def _compute_flag(self) -> Flag:
        """Return `STUCK` if the chain barely moved: it then reports the true background's ratio, which no
        other diagnostic detects.
        """
        lump_count = len(self.centres)
        has_few_moves = self._move_count < _MIN_MOVES_PER_LUMP * lump_count
        has_short_moves = (
            self._squared_jump_sum
            < _MIN_SQUARED_JUMP_PER_LUMP * lump_count * self._imaging.compute_min_length_scale() ** 2
        )
        return Flag.STUCK if has_few_moves or has_short_moves else Flag.NONE


def _compute_log_sum_exp(values: Float64Array) -> float:
    return float(values.max() + np.log(np.exp(values - values.max()).sum()))


@kernel
def _run_iterations(
    likelihood: Likelihood,
    centres: Float64Array,
    lump_count: int,
    log_odds: float,
    variates: _RandomVariates,
    log_ratios: Float64Array,
) -> tuple[int, int, float]:
    """Fill `log_ratios`; return the lump count, accepted move count and sum of squared displacements.

    The first `lump_count` rows of `centres` are the active slots, followed by rows for births and a scratch
    row.
    """
    profiles = allocate_profiles(likelihood)
    other_profiles = allocate_profiles(likelihood)
    proposed_centre = centres[-1]
    background = sum_lumps(likelihood, centres[:lump_count])
    proposed_background = np.empty(likelihood.image.size)
    current = compute_log_likelihood(likelihood, background, 0.0)
    log_ratio = compute_log_likelihood(likelihood, background, 1.0) - current
    flip_index, move_count, squared_jump_sum = 0, 0, 0.0
    for iteration_index in range(log_ratios.size):
        log_ratios[iteration_index] = log_ratio
        retained_count, birth_count = _flip_slots(
            centres, lump_count, variates, flip_index, flip_index + int(variates.flip_counts[iteration_index])
        )
        flip_index += int(variates.flip_counts[iteration_index])
        moved_centre = centres[int(variates.moved_lumps[iteration_index] * retained_count)]
        if retained_count and not _propose_centre(
            moved_centre, variates.displacements[iteration_index], likelihood.field, proposed_centre
        ):
            continue
        if 0 < retained_count == lump_count and birth_count == 0 and likelihood.precision.size == 0:
            # About 90% of moves are rejected, and the upper bound detects that at a third of the cost.
            fill_profiles(likelihood, moved_centre, profiles)
            fill_profiles(likelihood, proposed_centre, other_profiles)
            if (
                compute_gain_upper_bound(likelihood, background, profiles, other_profiles)
                < variates.log_uniforms[iteration_index]
            ):
                continue
        _copy_array(background, proposed_background)
        for lump_index in range(retained_count, lump_count + birth_count):
            add_lump(
                likelihood,
                proposed_background,
                centres[lump_index],
                -1.0 if lump_index < lump_count else 1.0,
                profiles,
            )
        if retained_count:
            add_lump(likelihood, proposed_background, moved_centre, -1.0, profiles)
            add_lump(likelihood, proposed_background, proposed_centre, 1.0, profiles)
        proposed = compute_log_likelihood(likelihood, proposed_background, 0.0)
        if (
            variates.log_uniforms[iteration_index]
            < proposed - current + (retained_count + birth_count - lump_count) * log_odds
        ):
            if retained_count:
                for axis in range(moved_centre.size):
                    moved_centre[axis] = proposed_centre[axis]
                    squared_jump_sum = squared_jump_sum + variates.displacements[iteration_index, axis] ** 2
            for lump_index in range(birth_count):
                _copy_array(centres[lump_count + lump_index], centres[retained_count + lump_index])
            background, proposed_background, current, lump_count, move_count = (
                proposed_background,
                background,
                proposed,
                retained_count + birth_count,
                move_count + 1,
            )
            log_ratios[iteration_index] = log_ratio = (
                compute_log_likelihood(likelihood, background, 1.0) - current
            )
    return lump_count, move_count, squared_jump_sum


@inline_kernel
def _flip_slots(
    centres: Float64Array, lump_count: int, variates: _RandomVariates, start: int, stop: int
) -> tuple[int, int]:
    """Apply flips `start:stop` and return (retained_count, birth_count).

    `centres` is reordered as retained lumps, deactivated lumps, new lumps.
    """
    retained_count, birth_count = lump_count, 0
    for flip_index in range(start, stop):
        slot_index = int(variates.flipped_slots[flip_index])
        if slot_index < retained_count:
            retained_count -= 1
            _swap_arrays(centres[slot_index], centres[retained_count])
        elif slot_index >= lump_count:
            _copy_array(variates.new_centres[flip_index], centres[lump_count + birth_count])
            birth_count += 1
    return retained_count, birth_count


@inline_kernel
def _propose_centre(
    centre: Float64Array, displacement: Float64Array, field: Float64Array, proposed_centre: Float64Array
) -> bool:
    """Set `proposed_centre` to `centre + displacement`, and return whether it is inside `field`."""
    for axis in range(field.size):
        proposed_centre[axis] = centre[axis] + displacement[axis]
        if not 0 <= proposed_centre[axis] <= field[axis]:
            return False
    return True


@kernel
def _copy_array(source: Float64Array, target: Float64Array) -> None:
    for i in range(source.size):
        target[i] = source[i]


@kernel
def _swap_arrays(first: Float64Array, second: Float64Array) -> None:
    for i in range(first.size):
        first[i], second[i] = second[i], first[i]
