"""Garbage-collector control that shortens a command's imports and its exit."""

import atexit
import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def suspend_and_freeze_gc() -> Iterator[None]:
    """Disable collection inside the block, then exclude the objects created in it from later collections."""
    gc.disable()
    try:
        yield
        gc.freeze()
        gc.set_threshold(50_000)  # Models and charts are imported later.
        atexit.register(gc.freeze)  # The interpreter would otherwise collect every module's objects.
    finally:
        gc.enable()
