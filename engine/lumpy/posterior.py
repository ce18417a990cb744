"""The posterior over lump centres for one image: its exact likelihood and its Hamiltonian dynamics."""

import math
from dataclasses import dataclass
from functools import cached_property

from idealobs.engine.array_types import Float64Array
from idealobs.engine.lumpy.deconvolution import SiteLattice
from idealobs.engine.lumpy.imaging import Imaging
from idealobs.engine.lumpy.leapfrog import SwitchingSchedule, integrate_leapfrog
from idealobs.engine.lumpy.likelihood import build_likelihood, compute_background, compute_log_likelihood
from idealobs.engine.lumpy.quadrature_grid import build_axes, build_grid
from idealobs.engine.noise import GaussianNoise

_NODES_PER_WIDTH = 1.7
_MAX_CUTOFF_IN_WIDTHS = 6.5
"""The truncation radius of a lump on a refined grid, or where its tails can be the only source of counts."""
_MAX_TRUNCATION_ERROR = 0.005
"""Otherwise, the value of a unit-peak lump at its truncation radius, times `Posterior.stiffness`."""
_MAX_STEP_SIZE, _CONSERVATIVE_STEP_SIZE = 1.5, 1.0
"""In units of `Posterior.min_length_scale`. Leapfrog is unstable above 2."""


@dataclass
class StepCounter:
    """The leapfrog step count of all posteriors that share one step budget."""

    step_count: int = 0


class Posterior:
    """The likelihood and quadrature grid of `image`, shape `imaging.shape`, with a leapfrog step counter."""

    def __init__(
        self, imaging: Imaging, image: Float64Array, step_counter: StepCounter | None = None
    ) -> None:
        self.imaging, self.image = imaging, image
        self.min_length_scale = imaging.compute_min_length_scale()
        self._step_counter = step_counter or StepCounter()
        self._likelihood = build_likelihood(imaging, image)
        self._nodes_per_width = _NODES_PER_WIDTH
        self._cutoff_in_widths = self._select_initial_cutoff()
        self._grid = build_grid(
            imaging, image, build_axes(imaging, self._nodes_per_width), self._cutoff_in_widths
        )

    @property
    def total_step_count(self) -> int:
        return self._step_counter.step_count

    @cached_property
    def sites(self) -> SiteLattice:
        """The candidate lump positions, and the deconvolved image, that all mode searches share."""
        return SiteLattice(self.imaging, self.image)

    @property
    def stiffness(self) -> float:
        """The ratio of the lump width to `min_length_scale`."""
        return min(self.imaging.lump.width, *self.imaging.shape) / self.min_length_scale

    @property
    def log_evidence_error(self) -> float:
        """The approximate scatter of the log evidence between fits of one mode, to which every lump adds."""
        return math.sqrt(max(1.0, self.imaging.mean_lumps / 25))

    @property
    def relative_step_size(self) -> float:
        """The largest safe leapfrog step size, in units of `min_length_scale`.

        That scale is a lower bound for Poisson noise without stray counts. Otherwise it is an estimate, and a
        cluster of lumps can have a smaller one.
        """
        imaging = self.imaging
        if isinstance(imaging.noise, GaussianNoise):
            return _CONSERVATIVE_STEP_SIZE
        bound = _MAX_STEP_SIZE / math.sqrt(1 + imaging.stray_counts / imaging.lump.peak)
        return max(bound, _CONSERVATIVE_STEP_SIZE)

    def compute_log_likelihood(self, centres: Float64Array, signal_fraction: float) -> float:
        """Return the log likelihood up to a constant.

        Parameters
        ----------
        centres : in pixels, shape (lump_count, dimension_count).
        signal_fraction : 0 for signal-absent, 1 for signal-present.
        """
        background = compute_background(self._likelihood, centres)
        return compute_log_likelihood(self._likelihood, background, signal_fraction)

    def integrate_leapfrog(
        self, schedule: SwitchingSchedule, centres: Float64Array, momenta: Float64Array
    ) -> None:
        """Run `schedule` in place on `centres` and `momenta`, shape (lump_count, dimension_count)."""
        self._step_counter.step_count += schedule.step_count
        integrate_leapfrog(self._grid, schedule, centres, momenta)

    def refine_grid(self) -> bool:
        """Increase the node density and the cutoff. Return False if both are at their maximum."""
        return self._set_node_density(1.6 * self._nodes_per_width)

    def refine_grid_for_signal(self) -> None:
        """Increase the node density to resolve the signal width, as a high-contrast signal requires."""
        self._set_node_density(_NODES_PER_WIDTH * self.imaging.lump.width / self.imaging.signal.width)

    def _select_initial_cutoff(self) -> float:
        if self.imaging.compute_mean_overlap() < 1:
            return _MAX_CUTOFF_IN_WIDTHS
        return min(math.sqrt(2 * math.log(self.stiffness / _MAX_TRUNCATION_ERROR)), _MAX_CUTOFF_IN_WIDTHS)

    def _set_node_density(self, nodes_per_width: float) -> bool:
        current_axes = build_axes(self.imaging, self._nodes_per_width)
        if self._cutoff_in_widths == _MAX_CUTOFF_IN_WIDTHS and (
            nodes_per_width <= self._nodes_per_width
            or tuple(axis.nodes.size for axis in current_axes) == self.image.shape
        ):
            return False
        self._nodes_per_width = max(nodes_per_width, self._nodes_per_width)
        self._cutoff_in_widths = _MAX_CUTOFF_IN_WIDTHS
        axes = build_axes(self.imaging, self._nodes_per_width)
        self._grid = build_grid(self.imaging, self.image, axes, self._cutoff_in_widths)
        return True
