"""Artifacts: arrays that batches depend on, built once and cached under a content key."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

from idealobs.studies.store.array_store import Arrays, ArrayStore, compute_content_key


class ArtifactBuilder(ABC):
    """A frozen dataclass whose fields fully determine the arrays that it builds.

    Fields are plain values, study-file sections or other artifacts. With `cache_name` and `version` they
    form the cache key, so they must omit irrelevant settings, such as the dose.
    """

    cache_name: ClassVar[str]
    """Identifies the builder in cache keys, independently of the class name."""
    version: ClassVar[int]
    """Increment it whenever the same fields would give other arrays."""
    progress_label: ClassVar[str]
    """The progress bar's label during the build, such as "projecting anatomies"."""

    @cached_property
    def content_key(self) -> str:
        """The hash of the fields and dependencies; cached, because a pool has thousands of shards."""
        dependency_keys = [get_artifact_key(dependency) for dependency in self.get_dependencies()]
        return compute_content_key([self.cache_name, self.version, self.get_key_fields(), dependency_keys])

    def get_key_fields(self) -> object:
        """Return what the cache key hashes beside the dependencies' keys; by default all fields."""
        return self

    def get_dependencies(self) -> Sequence["Artifact | str"]:
        """Return the artifacts, and the keys of imported arrays, that `build_arrays` reads."""
        return ()

    def list_part_keys(self) -> Sequence[str]:
        """Return the keys of the dependencies that the result concatenates, and replaces on disk."""
        return ()

    def estimate_seconds(self, variant_count: int) -> float:
        """Estimate the CPU time of `build_arrays` for `variants` variants."""
        return 0.1

    def estimate_bytes(self) -> float:
        """Estimate the size of one variant's arrays. The default suits arrays of a few megabytes or less."""
        return 0.0

    @abstractmethod
    def build_arrays(self, variants: Sequence[Any], arrays: ArrayStore) -> Iterable[Arrays]:
        """Return the arrays of each of `variants`, in order. Each must be independent of the others."""


@dataclass(frozen=True)
class Artifact:
    """One output of a builder. The variants of a builder, such as collimators, are built in one task."""

    builder: ArtifactBuilder
    variant: Any = None

    @property
    def builder_key(self) -> str:
        return self.builder.content_key

    @cached_property
    def key(self) -> str:
        return compute_content_key([self.builder_key, self.variant])

    def load_arrays(self, arrays: ArrayStore) -> Arrays:
        """Return the arrays from `arrays`, building them in this process if they are missing."""
        if self.key not in arrays:
            for dependency in self.builder.get_dependencies():
                if isinstance(dependency, Artifact):
                    dependency.load_arrays(arrays)
            (built,) = self.builder.build_arrays([self.variant], arrays)
            self.store_arrays(built, arrays)
        return arrays[self.key]

    def store_arrays(self, built: Arrays, arrays: ArrayStore) -> None:
        """Store `built`, the builder's result for this variant, in `arrays`."""
        arrays.put_arrays(self.key, built, self.builder.list_part_keys())


def get_artifact_key(dependency: Artifact | str) -> str:
    """Return the array-store key of `dependency`, an artifact or a key."""
    return dependency if isinstance(dependency, str) else dependency.key
