"""Independent random streams, keyed by purpose and index so that results do not depend on execution order."""

from enum import IntEnum

import numpy as np


class Stream(IntEnum):
    """The purpose of a random stream. The values seed every score, so they must not change."""

    OBJECT = 0
    NOISE = 1
    CHAIN = 2
    POPULATION = 4
    DATABASE_ORDER = 5
    FIXED_SUBSET = 6
    AUDIT = 7
    SIGNAL_VARIANT = 16


def create_rng(seed: int, stream: Stream, *key: int) -> np.random.Generator:
    """Create the random number generator for one stream of a study.

    Parameters
    ----------
    seed : the study's seed.
    stream : the purpose of the random numbers.
    key : case, anatomy or repeat indices.
    """
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(int(stream), *key)))


def sample_variant_index(seed: int, case_index: int, variant_count: int) -> int:
    """Return the case's signal variant. It is drawn for a signal-absent case too."""
    if variant_count == 1:
        return 0
    return int(create_rng(seed, Stream.SIGNAL_VARIANT, case_index).integers(variant_count))


def has_signal(case_index: int) -> bool:
    """Return whether the case is signal-present: index 2i is signal-absent and 2i + 1 signal-present."""
    return case_index % 2 == 1
