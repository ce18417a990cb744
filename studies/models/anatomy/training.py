"""The moments and channels with which the linear observers of an anatomical study are trained."""

from abc import abstractmethod
from typing import Self

from idealobs.engine.array_types import Float64Array
from idealobs.engine.database.database import Database
from idealobs.engine.database.moments import compute_database_moments
from idealobs.engine.moments import Moments
from idealobs.engine.observers.channels import build_projection_channels
from idealobs.studies.models.anatomy.spec.study import AnatomyStudy
from idealobs.studies.models.base import Model


class DatabaseTrainedModel(Model[AnatomyStudy]):
    """Implements `HasMoments`, `HasVariantMoments` and `HasChannels` from `get_training_databases`."""

    @abstractmethod
    def get_training_databases(self, fold: int) -> list[Database]:
        """Return the training database of `fold` for each signal variant."""

    def compute_moments(self, fold: int = 0) -> Moments:
        return self.compute_variant_moments(fold)[0]

    def compute_variant_moments(self, fold: int = 0) -> list[Moments]:
        databases = self.get_training_databases(fold)
        return [compute_database_moments(database, self.image_shape) for database in databases]

    def get_variant_model(self, variant_index: int) -> Self:
        return self  # The channels follow the moments' signal.

    def build_channels(self, moments: Moments) -> Float64Array:
        return build_projection_channels(moments.signal, self.study.channels.count)
