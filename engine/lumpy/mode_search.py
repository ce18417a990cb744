"""The search for posterior modes of the lump centres, from the image alone.

It deconvolves the image, extracts lumps from the result, and optimises their centres by damped descent. It
then adds, removes and relocates lumps at extrema of the residual until no move increases the evidence.
"""

import math
from collections.abc import Generator, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from idealobs.engine.array_types import Float64Array
from idealobs.engine.lumpy.imaging import apply_kronecker_product
from idealobs.engine.lumpy.laplace_approximation import compute_log_occam_factor, compute_lump_occam_range
from idealobs.engine.lumpy.leapfrog import SwitchingSchedule
from idealobs.engine.lumpy.posterior import Posterior
from idealobs.engine.noise import GaussianNoise

_MAX_LOG_EVIDENCE_DEFICIT = 6.0
"""A mode whose log evidence is this far below the maximum is discarded."""

_MIN_LOG_EVIDENCE_GAIN = 0.5
_MIN_RELOCATION_GAIN = 3.0
"""A smaller gain, in units of `Posterior.log_evidence_error`, can be due to further descent alone."""
_LOG_OCCAM_MARGIN = 4.0
"""The allowance for the change in the other lumps' log Occam factor during a move."""


class Mode(NamedTuple):
    """A local maximum of the likelihood under one hypothesis."""

    centres: Float64Array
    signal_fraction: float
    log_likelihood: float
    log_evidence: float


class ModeSearch:
    """One mode search on `posterior`, with `signal_fraction` 0 (signal-absent) or 1 (signal-present)."""

    def __init__(self, posterior: Posterior, signal_fraction: float, rng: np.random.Generator) -> None:
        self._posterior, self._signal_fraction, self._rng = posterior, signal_fraction, rng
        self._imaging = imaging = posterior.imaging
        self._signal = signal_fraction * imaging.render_signal()
        self._step_count = min(
            round(13 * math.sqrt(posterior.stiffness) / posterior.relative_step_size), 2000
        )
        mean = imaging.mean_lumps
        self._max_lump_count = math.ceil(mean + 8 * math.sqrt(mean) + 5) if mean else 0

    def find_modes(self, max_total_step_count: int) -> Generator[None, None, list[Mode]]:
        """Return the best mode for each lump count, by descending evidence, yielding before each move.

        Modes with negligible evidence are omitted. The search stops early when `posterior.total_step_count`
        reaches `max_total_step_count`.
        """
        best = self.find_nearest_mode(self._sample_initial_centres())
        modes_by_lump_count = {len(best.centres): best}
        improved = True
        while improved and self._posterior.total_step_count < max_total_step_count:
            improved = False
            for insertion_position, removal_position in self._generate_moves(best.centres):
                yield
                if self._posterior.total_step_count >= max_total_step_count:
                    break
                mode = self.apply_move(
                    best, insertion_position, removal_position, modes_by_lump_count.values()
                )
                if mode is None:
                    continue
                if mode.log_evidence >= modes_by_lump_count.get(len(mode.centres), mode).log_evidence:
                    modes_by_lump_count[len(mode.centres)] = mode
                if mode.log_evidence > best.log_evidence + _MIN_LOG_EVIDENCE_GAIN:
                    improved |= self._is_significant_gain(best, mode)
                    best = mode
        modes = sorted(modes_by_lump_count.values(), key=lambda mode: -mode.log_evidence)
        return [
            mode for mode in modes if modes[0].log_evidence - mode.log_evidence < _MAX_LOG_EVIDENCE_DEFICIT
        ]

    def find_nearest_mode(self, centres: Float64Array) -> Mode:
        """Return the mode reached by descent from `centres`, shape (lump_count, dimension_count)."""
        centres = self._run_damped_descent(self._run_damped_descent(centres))
        return self._build_mode(
            centres, self._posterior.compute_log_likelihood(centres, self._signal_fraction)
        )

    def _is_significant_gain(self, before: Mode, after: Mode) -> bool:
        threshold = (
            _MIN_RELOCATION_GAIN if len(before.centres) == len(after.centres) else _MIN_LOG_EVIDENCE_GAIN
        )
        return after.log_evidence - before.log_evidence > threshold * self._posterior.log_evidence_error

    def _sample_initial_centres(self) -> Float64Array:
        sites = self._posterior.sites
        mass = sites.estimate_mass(self._signal_fraction)
        mean = self._imaging.mean_lumps
        # Round down: non-negativity turns noise into an excess of a fraction of a lump.
        lump_count = int(np.clip(mass.sum() + 0.05, max(mean - 4 * math.sqrt(mean), 0), self._max_lump_count))
        return self._jitter_centres(sites.extract_centres(mass, lump_count, self._rng))

    def _generate_moves(
        self, centres: Float64Array
    ) -> Iterator[tuple[Float64Array | None, Float64Array | None]]:
        """Yield (insertion_position, removal_position), either possibly None, by descending residual."""
        imaging, image = self._imaging, self._posterior.image
        mean = imaging.render_background(centres) + self._signal
        profiles, spacings = self._posterior.sites.profiles, self._posterior.sites.spacings
        if isinstance(imaging.noise, GaussianNoise):
            scores = apply_kronecker_product(profiles, imaging.noise.apply_covariance_power(image - mean, -1))
        else:
            precision = 1 / np.maximum(mean, 0.01 * imaging.lump.peak)
            variances = apply_kronecker_product([profile**2 for profile in profiles], precision)
            scores = apply_kronecker_product(profiles, precision * (image - mean)) / np.sqrt(
                variances + 1e-30
            )
        sites = np.indices(scores.shape).reshape(image.ndim, -1).T * spacings
        nearest_site_indices = np.rint(centres / spacings).astype(int)
        attempt_count = round(1.5 + math.sqrt(max(len(centres), imaging.mean_lumps, 25)) / 4)
        additions = self._select_separated_positions(sites, scores.ravel(), attempt_count)
        removals = self._select_separated_positions(
            centres, -scores[tuple(nearest_site_indices.T)], attempt_count
        )
        for _ in range(attempt_count):
            insertion_position, removal_position = next(additions, None), next(removals, None)
            if insertion_position is not None and removal_position is not None:
                yield insertion_position, removal_position
            if insertion_position is not None:
                yield insertion_position, None
            if removal_position is not None:
                yield None, removal_position

    def _select_separated_positions(
        self, positions: Float64Array, priorities: Float64Array, count: int
    ) -> Iterator[Float64Array]:
        """Yield up to `count` positions by descending priority, pairwise more than a lump width apart."""
        for _ in range(count):
            if len(positions):
                best = positions[priorities.argmax()]
                yield best
                is_distant = ((positions - best) ** 2).sum(axis=1) > self._imaging.lump.width**2
                positions, priorities = positions[is_distant], priorities[is_distant]

    def apply_move(
        self,
        mode: Mode,
        insertion_position: Float64Array | None,
        removal_position: Float64Array | None,
        known_modes: Iterable[Mode] = (),
    ) -> Mode | None:
        """Return the mode after adding a lump at `insertion_position` and removing the lump nearest to
        `removal_position` (in pixels; either may be None), or None if its evidence is negligible or below
        that of one of `known_modes` with the same lump count.
        """
        centres, birth_index, death_index = mode.centres, -1, -1
        if removal_position is not None and len(centres):
            death_index = int(((centres - removal_position) ** 2).sum(axis=1).argmin())
        if insertion_position is not None and len(centres) < self._max_lump_count:
            centres, birth_index = (
                np.vstack([centres, self._jitter_centres(insertion_position)]),
                len(centres),
            )
        if birth_index == death_index:
            return None
        centres = self._run_damped_descent(centres, birth_index, death_index)
        log_likelihood = self._posterior.compute_log_likelihood(centres, self._signal_fraction)
        # The Occam factor costs O(lump_count^3), so reject by its upper bound first.
        min_occam, max_occam = compute_lump_occam_range(self._imaging, self._posterior.min_length_scale)
        max_occam_gain = (birth_index >= 0) * max_occam - (death_index >= 0) * min_occam + _LOG_OCCAM_MARGIN
        if log_likelihood + max_occam_gain < mode.log_likelihood - _MAX_LOG_EVIDENCE_DEFICIT or any(
            len(known.centres) == len(centres) and log_likelihood + _LOG_OCCAM_MARGIN < known.log_likelihood
            for known in known_modes
        ):
            return None
        return self._build_mode(centres, log_likelihood)

    def _run_damped_descent(
        self, centres: Float64Array, birth_index: int = -1, death_index: int = -1
    ) -> Float64Array:
        """Optimise `centres` with momentum, which needs the square root of steepest descent's step count."""
        centres, momenta, signal_fraction = centres.copy(), np.zeros(centres.shape), self._signal_fraction
        descent_schedule = SwitchingSchedule(
            self._step_count,
            self._posterior.min_length_scale * self._posterior.relative_step_size,
            signal_fraction,
            signal_fraction,
            friction=6 / self._step_count,
        )
        if birth_index != death_index:
            switching_schedule = descent_schedule._replace(
                step_count=self._step_count // 3, birth_index=birth_index, death_index=death_index
            )
            self._posterior.integrate_leapfrog(switching_schedule, centres, momenta)
        if death_index >= 0:
            centres = np.delete(centres, death_index, axis=0)
            momenta = np.delete(momenta, death_index, axis=0)
        self._posterior.integrate_leapfrog(descent_schedule, centres, momenta)
        return centres

    def _build_mode(self, centres: Float64Array, log_likelihood: float) -> Mode:
        log_occam = compute_log_occam_factor(self._imaging, centres, self._signal_fraction)
        return Mode(centres, self._signal_fraction, log_likelihood, log_likelihood + log_occam)

    def _jitter_centres(self, centres: Float64Array) -> Float64Array:
        """Perturb `centres`: coincident lumps have equal gradients and would never separate."""
        shift = self._rng.uniform(-0.25, 0.25, centres.shape) * self._imaging.lump.width
        return np.clip(centres + shift, 0, self._imaging.shape)
