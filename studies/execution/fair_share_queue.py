"""Fair-share ordering: between owners first, then between the queues of one owner."""

from collections import Counter, deque
from itertools import count
from typing import Generic, TypeVar

from idealobs.studies.execution.executor import QueueKey

Item = TypeVar("Item")


class FairShareQueue(Generic[Item]):
    """FIFO queues, ordered by fewest running items and then by least recent start."""

    def __init__(self) -> None:
        self._queues: dict[QueueKey, deque[Item]] = {}
        self._running_counts: Counter[str | QueueKey] = Counter()
        self._last_start_index: dict[str | QueueKey, int] = {}
        self._start_counter = count(1)

    def __len__(self) -> int:
        return sum(map(len, self._queues.values()))

    def add_item(self, key: QueueKey, item: Item, *, at_front: bool = False) -> None:
        queue = self._queues.setdefault(key, deque())
        queue.insert(0 if at_front else len(queue), item)

    def list_keys(self) -> list[QueueKey]:
        """Return the keys of the non-empty queues, highest priority first."""
        return sorted(self._queues, key=lambda key: (*self._get_rank(key.owner), *self._get_rank(key)))

    def pop_item(self, key: QueueKey) -> Item:
        """Remove the first item of a queue, and count it as running until `release_item`."""
        item = self._queues[key].popleft()
        if not self._queues[key]:
            del self._queues[key]
        self._running_counts.update([key.owner, key])
        self._last_start_index[key.owner] = self._last_start_index[key] = next(self._start_counter)
        return item

    def release_item(self, key: QueueKey) -> None:
        self._running_counts -= Counter([key.owner, key])

    def remove_queue(self, key: QueueKey) -> list[Item]:
        """Remove a queue, and return the items that were waiting in it."""
        self._last_start_index.pop(key, None)
        return list(self._queues.pop(key, ()))

    def _get_rank(self, owner_or_key: str | QueueKey) -> tuple[int, int]:
        return self._running_counts[owner_or_key], self._last_start_index.get(owner_or_key, 0)
