"""Splitting of the arm axis into cache-sized chunks."""

_SCORES_PER_CHUNK = 1 << 16


def split_arms(arm_count: int, case_count: int) -> list[slice]:
    """Return at least one slice of range(arm_count), each sized so that its temporaries fit the CPU cache."""
    chunk_size = max(1, _SCORES_PER_CHUNK // case_count)
    return [slice(start, start + chunk_size) for start in range(0, max(arm_count, 1), chunk_size)]
