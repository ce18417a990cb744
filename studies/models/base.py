"""The `Model` interface, its optional protocols, and the data types that it shares with observers."""

import math
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Generic, NamedTuple, Protocol, TypeVar, runtime_checkable

import numpy as np

from idealobs.engine.array_types import Float64Array, Int64Array
from idealobs.engine.moments import Moments
from idealobs.engine.scores import RunningEstimate, Score, Scores
from idealobs.studies.errors import InputError, NoForecastError
from idealobs.studies.file_access import FileAccess
from idealobs.studies.models.artifacts import Artifact
from idealobs.studies.models.text_templates import Sentence, build_sentence
from idealobs.studies.spec.study import Study
from idealobs.studies.store.array_store import ArrayStore

if TYPE_CHECKING:
    import pandas as pd

    from idealobs.engine.noise import Noise
    from idealobs.studies.observers.base import Observer

StudyT = TypeVar("StudyT", bound=Study)

AUDIT = "audit"
"""The observer of a hidden arm: the ideal observer started at the truth, on a sample of the cases."""

POPULATION = "population"
"""The protocol of the ideal observer that integrates over a continuous population, with no database."""

FIXED = "fixed"
"""The protocol of a database that all cases share. Each such subset is one `repeat`."""


class Arm(NamedTuple):
    """The identity of one row of a system's scores."""

    observer: str
    database_size: int | None = None
    protocol: str | None = None
    repeat: int = 0
    """If positive, the index of a replicate with another chain seed or another fixed subset."""
    true_ratio: bool = False
    """Whether the score estimates the likelihood ratio under the model that generated the images."""


class Cases(NamedTuple):
    """Simulated cases. Each array has shape (case_count, *image_shape)."""

    images: Float64Array
    backgrounds: Float64Array
    """The mean image without the signal."""
    signals: Float64Array
    """What the signal adds to the mean image, or would add to a signal-absent case."""
    truths: Sequence[Any]
    """Each case's object, in a model-specific type."""


class SystemDescription(NamedTuple):
    """A system's metrics and caveats, for tables and charts."""

    metrics: Mapping[str, float]
    """Any of `fwhm_mm` (at 10 cm), `sensitivity_cpm_per_uci`, `penetration`, `hole_diameter_mm`,
    `septal_thickness_mm`, `hole_length_mm`, `width_pixels` and `height`."""
    caveats: Sequence[str] = ()
    """Warnings to display with every result, such as that a slice geometry favours wide holes."""


class LabeledImage(NamedTuple):
    """A 2-D array to show, with its first row at the top."""

    title: str
    values: Float64Array
    quantity: str
    """The physical quantity of `values`, with its unit."""
    x_label: str
    y_label: str
    pixel_size: tuple[float, float] = (1.0, 1.0)
    """Width and height, in the units of the labels."""


class ImportPreview(NamedTuple):
    """A summary of the files that a study names."""

    table: "pd.DataFrame"
    """One row for each array."""
    pictures: Sequence[LabeledImage]
    resolved_study: Study
    """The study as an import would resolve it. It can be planned but not run."""


class FileInspection(NamedTuple):
    """A summary of the data files of a study whose settings are still incomplete."""

    table: "pd.DataFrame"
    pictures: Sequence[LabeledImage]
    suggested_settings: Mapping[str, Any]
    """Study-file tables with values for keys that the user has left empty."""
    note: str = ""
    """What the user must check in `suggested_settings`."""


class FisherTerms(NamedTuple):
    """The location of one point's terms for `engine.parametric.forecast.Forecast`."""

    shards: Sequence[Artifact]
    """Each holds "terms" for a range of patients, shape (point_count, patient_count, ...)."""
    row_index: int
    severity: float
    """The signal's amplitude, as a fraction of the largest possible."""


class ParameterPosterior(NamedTuple):
    """One parameter's true value, and its posterior mean, SD and central 95% interval."""

    name: str
    true_value: float
    mean: float
    sd: float
    low: float
    high: float


@dataclass(frozen=True)
class Inspection:
    """The diagnostics of scoring one case so far. Fields that the method lacks are empty."""

    pictures: Sequence[LabeledImage] = ()
    """The true object, the image and, once there is one, the fitted background."""
    traces: Mapping[str, Sequence[float]] = field(default_factory=dict)
    """The downsampled trace of `trace_quantity` for each chain, keyed by chain name."""
    trace_quantity: str = ""
    iterations_per_value: int = 1
    running: Sequence[RunningEstimate] = ()
    blocks: Sequence[float] = ()
    """The log likelihood ratio from each block of iterations."""
    diagnostics: Mapping[str, float] = field(default_factory=dict)
    """Named for display: "split R-hat", "effective sample size", "acceptance"."""
    likeliest: Sequence[Mapping[str, float]] = ()
    """Table rows for the anatomies with the highest posterior probability."""
    posterior: Sequence[ParameterPosterior] = ()
    score: Score | None = None


Scoring = Generator[tuple[int, RunningEstimate] | None, None, Scores]
"""A generator that yields several times per second, as cancellation points, and returns the scores.
A chain yields its case index and running estimate; other methods yield None."""


class Model(ABC, Generic[StudyT]):
    """One system imaging one kind of background.

    A subclass must define `image_shape` and `simulate_cases`. Implementing the protocols below this class
    enables observers. Construction, `image_shape`, `get_dependencies`, `describe_system` and the estimates
    must not compile a kernel or read an artifact. A worker caches many models, so large arrays belong in
    artifacts, which are memory-mapped, and not in attributes.

    Parameters
    ----------
    study
        One point of a study: a single system and no sweep.
    arrays
        The store of artifacts and imported arrays.
    """

    score_version: ClassVar[int] = 1
    """Increment it whenever the same settings would give other images, scores, arms or batch sizes."""
    max_pixels_per_batch: ClassVar[int] = 1 << 22

    def __init__(self, study: StudyT, arrays: ArrayStore) -> None:
        self.study = study
        self.arrays = arrays

    @classmethod
    def create_model(cls, study: StudyT, arrays: ArrayStore) -> "Model[StudyT]":
        """Return the model of the point `study`. Override it to select another class by the settings."""
        return cls(study, arrays)

    @property
    @abstractmethod
    def image_shape(self) -> tuple[int, ...]:
        """The shape of one image."""

    @abstractmethod
    def simulate_cases(self, cases: range) -> Cases:
        """Simulate the cases with indices `cases`; odd indices are signal-present.

        Objects and noise must depend only on the seed and the case index, so that all systems share them.
        """

    def get_dependencies(self) -> Sequence[Artifact | str]:
        """Return the artifacts, and the keys of imported arrays, that `simulate_cases` reads."""
        return ()

    def estimate_seconds_per_pair(self) -> float:
        """Estimate the CPU time to simulate a pair, from the settings alone."""
        return 1e-3 + 1e-7 * math.prod(self.image_shape)

    def estimate_scoring_bytes(self) -> float:
        """Estimate the memory that scoring one image needs, if it is much more than a few images."""
        return 0.0

    @property
    def has_training_cases(self) -> bool:
        """Whether `simulate_training` can draw backgrounds that the study's cases never use."""
        return True

    def simulate_training(self, cases: range, excluded: Sequence[int] | None = None) -> Cases:
        """Simulate `cases` that share no background with the study's, or omit the patients `excluded`."""
        if excluded is not None:
            raise InputError("exclude_anatomies: this study has no anatomies; remove the argument.")
        return self.simulate_cases(cases)

    def get_training_dependencies(self) -> Sequence[Artifact | str]:
        """Return the artifacts and array keys that `HasMoments.compute_moments` reads."""
        return self.get_dependencies()

    @property
    def variant_count(self) -> int:
        """The number of equally likely signals."""
        return len(self.study.variant_locations)

    @property
    def fold_count(self) -> int:
        """The number of cross-fitting folds, each of which has its own template."""
        return 1

    def get_folds(self, simulated: Cases) -> Int64Array:
        """Return the fold index of each case, shape (case_count,)."""
        return np.zeros(len(simulated.images), np.int64)

    def describe_system(self) -> SystemDescription:
        """Return the system's metrics and caveats."""
        return SystemDescription({})

    def render_case(self, case: int, simulated: Cases) -> Sequence[LabeledImage]:
        """Return images of the case with index `case`, the only one in `simulated`."""
        return [
            label_image("Background", simulated.backgrounds[0]),
            label_image("Image", simulated.images[0]),
        ]

    def render_preview(self) -> Sequence[LabeledImage]:
        """Return an example object, its image and its signal, in well under a second."""
        example = self.simulate_cases(range(1, 2))
        return [*self.render_case(1, example), label_image("Signal", example.signals[0])]

    @classmethod
    def describe_methods(cls, point: StudyT) -> Iterable[Sentence]:
        """Return the methods text of `point`: how its images were simulated and ideally scored."""
        return [build_sentence("Images were simulated by the model {}.", point.kind)]

    @classmethod
    def resolve_imports(cls, study: StudyT, arrays: ArrayStore, access: FileAccess) -> StudyT:
        """Import the files that a whole `study` names, and return it with their content keys."""
        return study

    @classmethod
    def preview_imports(cls, study: StudyT, arrays: ArrayStore, access: FileAccess) -> ImportPreview:
        """Read the files that a whole `study` names, and store nothing."""
        raise InputError(f"the model {study.kind!r} imports no files, so there is nothing to preview.")

    @classmethod
    def export_imports(cls, study: StudyT, arrays: ArrayStore, output_directory: Path) -> Study:
        """Write the imports of `study` below `output_directory`; return a study with relative paths."""
        return study

    @classmethod
    def list_fisher_terms(
        cls, points: Sequence[StudyT], arrays: ArrayStore, patient_count: int
    ) -> Sequence[FisherTerms]:
        """Return the forecast's inputs for each of `points`, from `patient_count` objects."""
        raise NoForecastError(f"The forecast needs generated torsos; the model {points[0].kind!r} has none.")

    @classmethod
    def get_patients(cls, study: StudyT, arrays: ArrayStore, case_count: int) -> Int64Array | None:
        """Return `ScoreTable.patients` for a whole `study`, or None if its cases are independent."""
        return None

    @classmethod
    def get_version_caveats(cls, study: StudyT, score_version: int) -> Iterable[str]:
        """Return the known defects of a whole study's scores that were stored under `score_version`."""
        return ()


@runtime_checkable
class HasIdealObservers(Protocol):
    """Enables the `ideal` observer."""

    def create_ideal_observers(self) -> Sequence["Observer[Any]"]:
        """Return the ideal observers that the settings select. The first one also scores users' images."""


@runtime_checkable
class HasNoise(Protocol):
    """Enables the `background_known` observer."""

    def get_noise(self) -> "Noise":
        """Return the distribution of an image given its mean."""


@runtime_checkable
class HasMoments(Protocol):
    """Enables the `hotelling` and `non_prewhitening` observers."""

    def compute_moments(self, fold: int = 0) -> Moments:
        """Return the training moments of `fold`, which exclude the backgrounds of that fold's cases."""


@runtime_checkable
class HasChannels(HasMoments, Protocol):
    """Enables the `channelized_hotelling` observer."""

    def build_channels(self, moments: Moments) -> Float64Array:
        """Return the channels, shape (channel_count, *image_shape)."""


def label_image(title: str, values: Float64Array) -> LabeledImage:
    """Label `values`, or its central plane if it has more than two axes."""
    plane = np.atleast_2d(values[tuple(size // 2 for size in values.shape[:-2])])
    return LabeledImage(title, plane, "image units", "column (pixels)", "row (pixels)")
