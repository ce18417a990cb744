"""The background-known-exactly observer."""

from typing import Any

import numpy as np

from idealobs.engine.array_types import Float64Array
from idealobs.studies.models.base import Arm, Cases, HasNoise, Model, Scoring
from idealobs.studies.observers.base import ExactObserver
from idealobs.studies.observers.scanning import HasVariants, combine_variant_scores


class BackgroundKnownObserver(ExactObserver[Model[Any]]):
    """The log likelihood ratio given each case's true background, averaged over the signal's variants."""

    arm = Arm("background_known")

    def compute_scores(self, simulated: Cases) -> Float64Array:
        assert isinstance(self.model, HasNoise)
        return self.model.get_noise().log_ratio(simulated.images, simulated.backgrounds, simulated.signals)

    def score_cases(self, cases: range, simulated: Cases) -> Scoring:
        model = self.model
        if model.variant_count == 1:
            return (yield from super().score_cases(cases, simulated))
        assert isinstance(model, HasVariants)
        log_ratios = []
        for image, background, _, truth in zip(*simulated, strict=True):
            yield None
            signals = model.render_variant_signals(truth)
            images = np.broadcast_to(image, signals.shape)
            log_ratios.append(self.compute_scores(Cases(images, background[np.newaxis], signals, ())))
        return combine_variant_scores(model, cases, np.array([log_ratios]))
