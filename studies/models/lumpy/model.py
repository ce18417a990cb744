"""One system imaging a lumpy background."""

from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np

from idealobs.engine.array_types import Float64Array, Int64Array
from idealobs.engine.lumpy.imaging import Blob, Imaging
from idealobs.engine.lumpy.moments import compute_moments, compute_variant_moments
from idealobs.engine.moments import Moments
from idealobs.engine.noise import GaussianNoise, Noise, PoissonNoise
from idealobs.engine.observers.channels import build_laguerre_gauss_channels
from idealobs.engine.random_streams import Stream, create_rng, has_signal, sample_variant_index
from idealobs.studies.models.base import Cases, LabeledImage, Model, SystemDescription
from idealobs.studies.models.lumpy import methods_text
from idealobs.studies.models.lumpy.observers.base import LumpyObserver
from idealobs.studies.models.lumpy.observers.hamiltonian import HamiltonianObserver
from idealobs.studies.models.lumpy.observers.metropolis import MetropolisObserver
from idealobs.studies.models.lumpy.spec import LumpySignal, LumpyStudy, LumpySystem, SignalVariant
from idealobs.studies.models.text_templates import Sentence
from idealobs.studies.spec import noise as noise_spec

_OBSERVER_BY_METHOD: dict[str, type[LumpyObserver]] = {
    "hamiltonian": HamiltonianObserver,
    "metropolis": MetropolisObserver,
}


class LumpyModel(Model[LumpyStudy]):
    """A case's truth is its lump centres in pixels, shape (lump_count, dimension_count)."""

    score_version = 2

    @property
    def image_shape(self) -> tuple[int, ...]:
        return self.study.background.field_of_view

    @cached_property
    def variants(self) -> list[Imaging]:
        """One `Imaging` for each of `study.signal_variants`."""
        study, noise = self.study, self._create_noise()
        return [
            Imaging(
                self.image_shape,
                study.background.mean_lumps,
                Blob(*study.compute_imaged_blob(study.background, self._system)),
                Blob(*study.compute_imaged_blob(variant, self._system)),
                variant.centre,
                noise,
                study.stray_counts,
            )
            for variant in study.signal_variants
        ]

    @property
    def imaging(self) -> Imaging:
        """The first variant. All variants share its background and noise."""
        return self.variants[0]

    def sample_variant_indices(self, cases: range) -> Int64Array:
        """Return each case's true variant."""
        return np.array([sample_variant_index(self.study.seed, case, len(self.variants)) for case in cases])

    def render_variant_signals(self, truth: Float64Array) -> Float64Array:
        return self._variant_signals

    @cached_property
    def _variant_signals(self) -> Float64Array:
        return np.array([variant.render_signal() for variant in self.variants])

    def get_variant_model(self, variant_index: int) -> "LumpyModel":
        signal = LumpySignal(**self.study.signal_variants[variant_index]._asdict())
        return LumpyModel(self.study.model_copy(update={"signal": signal}), self.arrays)

    def compute_variant_moments(self, fold: int = 0) -> list[Moments]:
        moments, midpoints = compute_variant_moments(self.variants)
        return [part._replace(mean=midpoint) for part, midpoint in zip(moments, midpoints, strict=True)]

    def simulate_cases(self, cases: range) -> Cases:
        imaging, seed = self.imaging, self.study.seed
        indices, inverse = np.unique(self.sample_variant_indices(cases), return_inverse=True)
        signals = np.array([self.variants[index].render_signal() for index in indices])[inverse]
        truths = [imaging.sample_centres(create_rng(seed, Stream.OBJECT, case)) for case in cases]
        backgrounds = np.array([imaging.render_background(centres) for centres in truths])
        images = [
            imaging.noise.sample_image(
                background + has_signal(case) * signal, create_rng(seed, Stream.NOISE, case)
            )
            for case, background, signal in zip(cases, backgrounds, signals, strict=True)
        ]
        return Cases(np.array(images), backgrounds, signals, truths)

    def create_ideal_observers(self) -> Sequence[LumpyObserver]:
        return [_OBSERVER_BY_METHOD[self.study.ideal.method](self)]

    def get_noise(self) -> Noise:
        return self.imaging.noise

    def compute_moments(self, fold: int = 0) -> Moments:
        return compute_moments(self.imaging)

    def build_channels(self, moments: Moments) -> Float64Array:
        imaging = self.imaging
        return build_laguerre_gauss_channels(
            imaging.shape, imaging.signal_centre, imaging.signal.width, self.study.channels.count
        )

    @classmethod
    def describe_methods(cls, point: LumpyStudy) -> Iterable[Sentence]:
        return methods_text.describe_methods(point)

    def describe_system(self) -> SystemDescription:
        caveats = []
        if self.study.ideal.method == "metropolis" and "ideal" in self.study.observers:
            caveats.append("The Metropolis chain starts at the true lumps, which can flatter its AUC.")
        return SystemDescription(
            {"width_pixels": self._system.width, "height": self._system.sensitivity}, caveats
        )

    def render_preview(self) -> Sequence[LabeledImage]:
        example = self.simulate_cases(range(1, 2))
        labeled_images = [
            *self.render_case(1, example),
            self.label_image("Signal", example.signals[0], case=1),
        ]
        if len(self.study.signal_centres) > 1:
            labeled_images.append(self._render_locations())
        return labeled_images

    def _render_locations(self) -> LabeledImage:
        """Return a marker at each candidate centre; a volume is projected along its first axis."""
        shape, centres = self.image_shape[-2:], np.array(self.study.signal_centres)[:, -2:]
        markers = Blob(1.0, max(0.5, max(shape) / 64)).render_image(shape, centres)
        title = "Candidate locations" + ", all planes" * (len(self.image_shape) == 3)
        return self.label_image(title, markers, "marker")

    def _get_true_variant(self, case: int) -> SignalVariant:
        return self.study.signal_variants[int(self.sample_variant_indices(range(case, case + 1))[0])]

    @property
    def _system(self) -> LumpySystem:
        return self.study.systems[0]

    def _create_noise(self) -> Noise:
        noise = self.study.noise
        if isinstance(noise, noise_spec.GaussianNoise):
            return GaussianNoise(noise.sd, noise.compute_spectrum(self.image_shape))
        return PoissonNoise()

    def render_case(self, case: int, simulated: Cases) -> list[LabeledImage]:
        background, signal, shape = self.study.background, self._get_true_variant(case), self.image_shape
        scene = Blob(background.amplitude, background.width).render_image(shape, simulated.truths[0])
        if has_signal(case):
            scene += Blob(signal.amplitude, signal.width).render_image(shape, np.array([signal.centre]))
        return [
            self.label_image("True object", scene, "object units", case),
            self.label_image("Image", simulated.images[0], case=case),
        ]

    def label_image(
        self, title: str, values: Float64Array, quantity: str | None = None, case: int = 1
    ) -> LabeledImage:
        """Label `values`, shape `image_shape`; of a volume, only the plane through the signal of `case`."""
        if quantity is None:
            quantity = "counts" if isinstance(self.study.noise, noise_spec.PoissonNoise) else "image units"
        if values.ndim == 3:
            plane = min(int(self._get_true_variant(case).centre[0]), len(values) - 1)
            title, values = f"{title}, plane {plane}", values[plane]
        return LabeledImage(title, values, quantity, "column (pixels)", "row (pixels)")
