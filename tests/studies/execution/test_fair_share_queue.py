from idealobs.studies.execution.executor import QueueKey
from idealobs.studies.execution.fair_share_queue import FairShareQueue


def create_queue(*keys):
    queue = FairShareQueue()
    for key in keys:
        for item in range(20):
            queue.add_item(key, item)
    return queue


def start_next_item(queue):
    key = queue.list_keys()[0]
    queue.pop_item(key)
    return key


def test_queue_with_unequal_study_counts_serves_owners_equally():
    keys = [*(QueueKey("first", name) for name in "abc"), QueueKey("second", "d")]
    queue, started_keys = create_queue(*keys), []
    for _ in range(12):
        started_keys.append(start_next_item(queue))
        queue.release_item(started_keys[-1])
    assert [started_keys.count(key) for key in keys] == [2, 2, 2, 6]


def test_queue_with_long_running_item_prefers_other_owner():
    slow_key, fast_key = QueueKey("slow", "a"), QueueKey("fast", "b")
    queue = create_queue(slow_key, fast_key)
    assert start_next_item(queue) == slow_key
    for _ in range(5):
        assert start_next_item(queue) == fast_key
        queue.release_item(fast_key)
