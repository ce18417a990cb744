"""The stable names from which a separate package builds a model."""

from idealobs.engine.moments import Moments
from idealobs.engine.noise import GaussianNoise, PoissonNoise
from idealobs.engine.random_streams import Stream, create_rng, has_signal
from idealobs.engine.scores import Scores
from idealobs.studies.models.artifacts import Artifact, ArtifactBuilder
from idealobs.studies.models.base import (
    Arm,
    Cases,
    HasChannels,
    HasIdealObservers,
    HasMoments,
    HasNoise,
    LabeledImage,
    Model,
    SystemDescription,
)
from idealobs.studies.models.registry import ModelPlugin
from idealobs.studies.models.text_templates import build_sentence
from idealobs.studies.observers.base import ExactIdealObserver, Observer
from idealobs.studies.spec.section import Section, define_setting
from idealobs.studies.spec.study import Study, System

__all__ = [
    "Arm",
    "Artifact",
    "ArtifactBuilder",
    "Cases",
    "ExactIdealObserver",
    "GaussianNoise",
    "HasChannels",
    "HasIdealObservers",
    "HasMoments",
    "HasNoise",
    "LabeledImage",
    "Model",
    "ModelPlugin",
    "Moments",
    "Observer",
    "PoissonNoise",
    "Scores",
    "Section",
    "Stream",
    "Study",
    "System",
    "SystemDescription",
    "build_sentence",
    "create_rng",
    "define_setting",
    "has_signal",
]
