"""Approximate likelihood ratios of signal variants, by descent from one signal-absent mode."""

from collections.abc import Generator, Sequence
from typing import NamedTuple

import numpy as np

from idealobs.engine.array_types import Float64Array
from idealobs.engine.lumpy.imaging import Imaging
from idealobs.engine.lumpy.mode_search import Mode, ModeSearch
from idealobs.engine.lumpy.posterior import Posterior

_MIN_SIGNAL_MASS = 0.2
"""The integral of a signal, relative to a lump's, above which it can change the fitted lump count."""
_MIN_LOG_EVIDENCE_GAIN = 3.0
_MAX_LOG_RATIO_DEFICIT = 6.0
_MAX_EXTRA_MODE_COUNT = 4


class Screening(NamedTuple):
    """The result of `screen_variants`."""

    log_ratios: Float64Array
    """The approximate log L_j, shape (variant_count,)."""
    extra_modes: dict[int, Mode]
    """By variant index, the modes with another lump count, at locations other than the best variant's."""


def screen_variants(
    posteriors: Sequence[Posterior], absent_mode: Mode, rng: np.random.Generator
) -> Generator[None, None, Screening]:
    """Fit the lumps under each of `posteriors`, starting at `absent_mode` and yielding after each.

    The signal-absent fit can explain a large signal by an additional lump, or a cold one by a missing lump.
    No switch reverses that, so the fit is repeated with the lump count corrected.
    """
    baseline = ModeSearch(posteriors[0], 0.0, rng).find_nearest_mode(absent_mode.centres)
    log_ratios, modes = np.empty(len(posteriors)), {}
    for variant_index, posterior in enumerate(posteriors):
        search = ModeSearch(posterior, 1.0, rng)
        mode = search.find_nearest_mode(baseline.centres)
        log_ratios[variant_index] = mode.log_likelihood - baseline.log_likelihood
        corrected = _correct_lump_count(search, mode, posterior.imaging)
        if corrected and corrected.log_evidence > mode.log_evidence + _MIN_LOG_EVIDENCE_GAIN:
            log_ratios[variant_index] = corrected.log_evidence - baseline.log_evidence
            modes[variant_index] = corrected
        yield
    best_index, *other_indices = np.argsort(-log_ratios).tolist()
    covered_centres = {posteriors[best_index].imaging.signal_centre}
    extra_modes: dict[int, Mode] = {}
    for variant_index in other_indices:
        centre = posteriors[variant_index].imaging.signal_centre
        is_relevant = log_ratios[best_index] - log_ratios[variant_index] < _MAX_LOG_RATIO_DEFICIT
        is_new = variant_index in modes and centre not in covered_centres
        if is_relevant and is_new and len(extra_modes) < _MAX_EXTRA_MODE_COUNT:
            extra_modes[variant_index] = modes[variant_index]
            covered_centres.add(centre)
    return Screening(log_ratios, extra_modes)


def _correct_lump_count(search: ModeSearch, mode: Mode, imaging: Imaging) -> Mode | None:
    mass, centre = imaging.compute_signal_mass(), np.array(imaging.signal_centre)
    if abs(mass) < _MIN_SIGNAL_MASS:
        return None
    return search.apply_move(mode, None, centre) if mass > 0 else search.apply_move(mode, centre, None)
