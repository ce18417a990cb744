"""The default lumpy ideal observer, which uses only the image, and its audit arm."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from idealobs.engine.array_types import Float64Array
from idealobs.engine.lumpy.hamiltonian import HamiltonianSampler
from idealobs.engine.lumpy.variant_sampler import VariantSampler
from idealobs.engine.random_streams import Stream, create_rng
from idealobs.studies.errors import InputError
from idealobs.studies.models.base import AUDIT, Arm, Scoring
from idealobs.studies.models.lumpy.observers.base import LumpyObserver, LumpySampler
from idealobs.studies.spec.noise import GaussianNoise, PoissonNoise

_INITIAL_AUDITED_PAIRS = 3
_MAX_PIXEL_VALUE = 1e12
"""In counts, or in standard deviations of Gaussian noise. Much larger values overflow the gradients."""


class HamiltonianObserver(LumpyObserver):
    """The audit arm rescores a sample of the cases with chains initialized at the true lumps."""

    def list_arms(self) -> Sequence[Arm]:
        return [*super().list_arms(), *([Arm(AUDIT)] if self.model.study.ideal.audit_every else [])]

    def is_scored(self, arm: Arm, case: int) -> bool:
        pair, interval = case // 2, self.model.study.ideal.audit_every
        return arm.observer != AUDIT or pair < _INITIAL_AUDITED_PAIRS or pair % interval == 0

    def create_sampler(
        self, arm: Arm, case: int, image: Float64Array, true_centres: Float64Array | None
    ) -> LumpySampler:
        study, is_audit = self.model.study, arm.observer == AUDIT
        variants = self.model.variants
        create = (
            partial(VariantSampler, variants)
            if len(variants) > 1
            else partial(HamiltonianSampler, variants[0])
        )
        return create(
            image,
            create_rng(study.seed, Stream.AUDIT if is_audit else Stream.CHAIN, case, arm.repeat),
            target_error=study.ideal.target_error,
            step_budget=study.ideal.budget,
            start_centres=true_centres if is_audit else None,
        )

    def estimate_seconds_per_pair(self) -> float:
        study, shape = self.model.study, self.model.image_shape
        # Fitted to runs with 5 to 348 lumps, relative to 25 lumps on 64 x 64 pixels.
        mean_lumps, cost_per_lump = study.background.mean_lumps, 0.028 if len(shape) == 2 else 0.14
        relative_cost = 0.3 * math.sqrt(math.prod(shape) / 4096) + cost_per_lump * mean_lumps
        if isinstance(study.noise, PoissonNoise):
            # The total counts leave the lump count this variance. Sampling it takes births and deaths.
            peak, width = self.model.imaging.lump
            lump_count_variance = mean_lumps / (peak * (2 * math.pi * width**2) ** (len(shape) / 2))
            relative_cost *= min(7, max(1, 220 * lump_count_variance))
        if (variant_count := len(self.model.variants)) > 1:
            relative_cost *= 1 + variant_count / 8  # Measured: about 2 for 9 variants, and 12 for 81.
        return 0.15 * study.ideal.repeats * relative_cost * max(0.5, (0.1 / study.ideal.target_error) ** 2)

    def check_images(self, images: Float64Array) -> None:
        super().check_images(images)
        noise, pixels = self.model.study.noise, images.reshape(len(images), -1)
        max_value = _MAX_PIXEL_VALUE * (noise.sd if isinstance(noise, GaussianNoise) else 1)
        if (is_too_large := (np.abs(pixels) > max_value).any(axis=1)).any():
            raise InputError(
                f"image {is_too_large.argmax()} has values beyond {max_value:.3g}, the maximum for this "
                "study; check their units, and replace any missing-value markers."
            )
        if isinstance(noise, PoissonNoise):
            is_invalid = ((pixels < 0) | (pixels != np.round(pixels))).any(axis=1)
            if is_invalid.any():
                raise InputError(
                    f"image {is_invalid.argmax()} has negative or fractional values, but the study's noise "
                    'is Poisson; give raw counts, or set noise.kind = "gaussian".'
                )

    def score_images(self, image_indices: range, images: Float64Array) -> Scoring:
        return self._score_arms(self.list_arms()[:1], image_indices, images, None)
