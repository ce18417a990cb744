"""A model plug-in: a square signal on a uniform background of random level, in white Gaussian noise."""

from collections.abc import Sequence
from typing import ClassVar, Literal

import numpy as np

from idealobs.studies import plugin
from idealobs.studies.plugin import Stream, create_rng, define_setting, has_signal

PLUGIN = plugin.ModelPlugin(study_class="toy_model:ToyStudy", model_class="toy_model:ToyModel")

SIGNAL = np.pad(np.ones((2, 2)), 3)


class ToyBackground(plugin.Section):
    kind: Literal["toy"] = define_setting("toy", "The kind of background.")
    level_sd: float = define_setting(1.0, "Standard deviation of the background level.", ge=0)


class ToySystem(plugin.System):
    noise_sd: float = define_setting(1.0, "Standard deviation of the noise in a pixel.", gt=0)


class ToyStudy(plugin.Study):
    kind: ClassVar[str] = "toy"

    background: ToyBackground = define_setting(..., "The random object.")
    systems: Sequence[ToySystem] = define_setting(..., "The designs to compare.", min_length=1)


class ToyModel(plugin.Model[ToyStudy]):
    image_shape = SIGNAL.shape

    def simulate_cases(self, cases):
        seed, level_sd = self.study.seed, self.study.background.level_sd
        levels = [create_rng(seed, Stream.OBJECT, case).normal(0, level_sd) for case in cases]
        backgrounds = np.multiply.outer(levels, np.ones(self.image_shape))
        means = [
            background + has_signal(case) * SIGNAL
            for case, background in zip(cases, backgrounds, strict=True)
        ]
        rngs = [create_rng(seed, Stream.NOISE, case) for case in cases]
        images = np.array(list(map(self.get_noise().sample_image, means, rngs)))
        return plugin.Cases(images, backgrounds, np.broadcast_to(SIGNAL, images.shape), levels)

    def get_noise(self):
        return plugin.GaussianNoise(self.study.systems[0].noise_sd)

    def create_ideal_observers(self):
        return [ToyIdealObserver(self)]


class ToyIdealObserver(plugin.ExactIdealObserver[ToyModel]):
    def compute_log_ratios(self, images):
        """Return s' K^-1 (g - s / 2), for signal s, image g and covariance K."""
        study = self.model.study
        covariance = study.systems[0].noise_sd ** 2 * np.eye(SIGNAL.size) + study.background.level_sd**2
        template = np.linalg.solve(covariance, SIGNAL.ravel())
        return (images - SIGNAL / 2).reshape(len(images), -1) @ template
