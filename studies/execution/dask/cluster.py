"""The user's choice of Dask cluster."""

from dataclasses import dataclass

from dask.system import CPU_COUNT
from distributed import Security

from idealobs.studies.errors import InputError


@dataclass(frozen=True)
class Cluster:
    """An existing scheduler or, by default, a local cluster.

    Parameters
    ----------
    workers : the number of local worker processes; by default one for each core.
    scheduler : the address or scheduler file (`*.json`) of an existing cluster.
    security : TLS settings for `scheduler`; by default those of Dask's configuration.
    worker_timeout_seconds : the local scheduler's `worker-ttl`. Dask checks it once per period, so a worker
        without heartbeats is replaced within twice this time. Dask never waits less than 5 s.
    """

    workers: int | None = None
    scheduler: str | None = None
    security: Security | None = None
    worker_timeout_seconds: float = 25

    def __post_init__(self) -> None:
        if self.workers is not None and self.scheduler is not None:
            raise InputError("Give either a number of local workers or a scheduler, not both.")
        if self.workers is not None and not 1 <= self.workers <= 4 * CPU_COUNT:
            raise InputError(
                f"workers must be from 1 to {4 * CPU_COUNT}, four for each core, not {self.workers}."
            )

    @property
    def local_worker_count(self) -> int:
        return 0 if self.scheduler else self.workers or CPU_COUNT
