"""The pool of anatomies that a source's shards form, and its dose-independent artifacts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from idealobs.engine.array_types import Float32Array, Float64Array
from idealobs.engine.database.activity import ActivityPrior
from idealobs.engine.database.subspace_index import SubspaceIndex, build_subspace_index
from idealobs.studies.models.anatomy.spec.activity import Uptake
from idealobs.studies.models.anatomy.spec.defect import list_defect_keys
from idealobs.studies.models.artifacts import Artifact, ArtifactBuilder, get_artifact_key
from idealobs.studies.store.array_store import Arrays, ArrayStore

_TOTALS = "totals by organ"
SIZES = ("body_size", "lv_radius")


@dataclass(frozen=True)
class Pool(ArtifactBuilder):
    """Concatenates the shards and sums each organ's bins. A single shard's projections are not copied."""

    cache_name: ClassVar[str] = "Pool"
    version: ClassVar[int] = 1
    progress_label: ClassVar[str] = "joining the database"

    shards: tuple[Artifact | str, ...]
    organs: tuple[str, ...]
    anatomy_count: int
    bin_count: int
    defect_count: int = 1

    def get_dependencies(self) -> Sequence[Artifact | str]:
        return self.shards

    def get_key_fields(self) -> object:
        return self.organs, self.anatomy_count, self.bin_count

    def list_part_keys(self) -> Sequence[str]:
        return [get_artifact_key(shard) for shard in self.shards] if len(self.shards) > 1 else ()

    def estimate_seconds(self, variant_count: int) -> float:
        return 0.02 + 5e-9 * self.anatomy_count * self.bin_count * len(self._sources)

    def estimate_bytes(self) -> float:
        return 4.0 * self.anatomy_count * self.bin_count * len(self._sources) if len(self.shards) > 1 else 0.0

    def build_arrays(self, variants: Sequence[Any], arrays: ArrayStore) -> Iterator[Arrays]:
        joined = (
            _load_shard(self.shards[0], arrays) if len(self.shards) == 1 else self._concatenate_shards(arrays)
        )
        organs = [joined[organ].reshape(self.anatomy_count, -1) for organ in self.organs]
        weights = np.asarray(joined.get("weight", np.ones(self.anatomy_count)), dtype=np.float64)
        built = {name: values for name, values in joined.items() if values.ndim == 1 or len(self.shards) > 1}
        built[_TOTALS] = np.column_stack([organ.sum(axis=1, dtype=np.float64) for organ in organs])
        yield built | {"weight": weights / weights.sum()}

    def _concatenate_shards(self, arrays: ArrayStore) -> Arrays:
        """Load one shard at a time, because the shard count can exceed the limit on open files."""
        joined: dict[str, Any] = {}
        start = 0
        for shard in self.shards:
            part = _load_shard(shard, arrays)
            for name, values in part.items():
                concatenated = joined.setdefault(
                    name, np.empty((self.anatomy_count, *values.shape[1:]), values.dtype)
                )
                concatenated[start : start + len(values)] = values
            start += len(part["defect"])
        return joined

    @property
    def _sources(self) -> tuple[str, ...]:
        return (*self.organs, *list_defect_keys(self.defect_count))

    def list_artifacts(self) -> list[Artifact | str]:
        """Return the artifacts that `map_arrays` reads."""
        return [Artifact(self), *(self.shards if len(self.shards) == 1 else ())]

    def map_arrays(self, arrays: ArrayStore) -> "MappedPool":
        """Memory-map the pool, building it first if it is missing from `arrays`."""
        built = Artifact(self).load_arrays(arrays)
        holder = _load_shard(self.shards[0], arrays) if len(self.shards) == 1 else built
        projections = tuple(holder[name].reshape(self.anatomy_count, -1) for name in self._sources)
        descriptors = {name: values for name, values in built.items() if values.ndim == 1}
        return MappedPool(projections, built[_TOTALS], descriptors)


@dataclass(frozen=True)
class MappedPool:
    """A pool's memory-mapped arrays. Each projection array has shape (anatomy_count, bin_count)."""

    projections: tuple[Float32Array, ...]
    """The organs', then the defects'."""
    totals: Float64Array
    descriptors: Arrays
    """Arrays of shape (anatomy_count,). `weight` is always present and sums to 1."""

    def select_projections(self, defect_index: int) -> tuple[Float32Array, ...]:
        """Return the projections of the organs and of one defect."""
        organ_count = self.totals.shape[1]
        return (*self.projections[:organ_count], self.projections[organ_count + defect_index])

    @property
    def sizes(self) -> Float64Array | None:
        """The `SIZES` descriptors with shape (anatomy_count, 2), or None if the pool lacks one."""
        if all(name in self.descriptors for name in SIZES):
            return np.column_stack([self.descriptors[name] for name in SIZES]).astype(np.float64)
        return None


@dataclass(frozen=True)
class SubspaceIndexBuilder(ArtifactBuilder):
    """Builds the subspace index that ranks a pool's anatomies for a batch of images."""

    cache_name: ClassVar[str] = "SubspaceIndex"
    version: ClassVar[int] = 1
    progress_label: ClassVar[str] = "indexing the database"

    pool: Pool
    uptakes: tuple[Uptake, ...]
    defect_index: int

    def get_dependencies(self) -> Sequence[Artifact | str]:
        return self.pool.list_artifacts()

    def estimate_seconds(self, variant_count: int) -> float:
        return 4 * self.pool.estimate_seconds(variant_count)

    def get_key_fields(self) -> object:
        return self.uptakes, self.defect_index

    def build_arrays(self, variants: Sequence[Any], arrays: ArrayStore) -> Iterator[Arrays]:
        projections = self.pool.map_arrays(arrays).select_projections(self.defect_index)
        index = build_subspace_index(projections, build_activity_prior(self.uptakes))
        yield {name: np.asarray(values) for name, values in index._asdict().items()}

    def map_arrays(self, arrays: ArrayStore) -> SubspaceIndex:
        built = Artifact(self).load_arrays(arrays)
        return SubspaceIndex(built["mean_activities"], built["transforms"], built["error_per_count"].item())


def build_activity_prior(uptakes: Sequence[Uptake]) -> ActivityPrior:
    """Convert the organs' uptake settings to the engine's prior."""
    return ActivityPrior(
        [uptake.truncated_normal for uptake in uptakes], [uptake.ratio for uptake in uptakes]
    )


def _load_shard(shard: Artifact | str, arrays: ArrayStore) -> Arrays:
    return arrays[shard] if isinstance(shard, str) else shard.load_arrays(arrays)
