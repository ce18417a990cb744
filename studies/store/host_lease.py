"""Restricts a store on a network file system to one host at a time.

SQLite's write-ahead log is indexed in shared memory, which processes on different hosts do not share.
"""

import secrets
import socket
from pathlib import Path
from urllib.parse import quote, unquote

import psutil
from filelock import BaseFileLock, FileLock, Timeout

from idealobs.studies.errors import InputError

_NETWORK_FILE_SYSTEMS = (
    "afs", "beegfs", "ceph", "cifs", "fuse.ceph", "fuse.glusterfs", "fuse.sshfs", "gpfs", "lustre", "nfs",
    "panfs", "smb", "wekafs",
)  # fmt: skip
_HOST_LOCAL_LOCK_OPTIONS = {"nolock", "nobrl", "localflock", "noflock", "local_lock=all", "local_lock=flock"}
_HOST_LOCAL_LOCK_FILE_SYSTEMS = ("afs", "fuse.sshfs")


def acquire_host_lease(store_directory: Path) -> BaseFileLock | None:
    """Return a lock that keeps other hosts out of the store while it is held, or None on a local disk.

    The caller must hold the store's open lock. Raises `InputError` if a process on another host has a lease,
    or if the file system's locks are not visible to other hosts.
    """
    real_path = store_directory.resolve()
    mounts = [
        partition
        for partition in psutil.disk_partitions(all=True)
        if real_path.is_relative_to(partition.mountpoint)
    ]
    # Of equal mount points the last is on top, as with a file system that autofs mounted.
    mount = max(reversed(mounts), key=lambda partition: len(partition.mountpoint), default=None)
    if mount is None or not mount.fstype.startswith(_NETWORK_FILE_SYSTEMS):
        return None
    if _HOST_LOCAL_LOCK_OPTIONS & set(mount.opts.split(",")) or mount.fstype in _HOST_LOCAL_LOCK_FILE_SYSTEMS:
        raise InputError(
            f"{store_directory}: this {mount.fstype} file system does not share locks between hosts, so the "
            "store could be corrupted; set IDEALOBS_HOME to a directory on a local disk."
        )
    host_name = quote(socket.gethostname(), safe="")
    for path in store_directory.glob("*@*.lease"):
        if not _is_locked(path):
            path.unlink(missing_ok=True)
        elif (holder_name := path.name.partition("@")[0]) != host_name:
            raise InputError(
                f"{store_directory}: idealobs on the host {unquote(holder_name)} is using this store, and on "
                f"{mount.fstype} only one host can do so safely. Work on that host, stop idealobs there, or "
                "set IDEALOBS_HOME to a directory on a local disk."
            )
    lease = FileLock(
        store_directory / f"{host_name}@{secrets.token_hex(8)}.lease", mode=0o600, thread_local=False
    )
    lease.acquire()
    return lease


def _is_locked(path: Path) -> bool:
    try:
        with FileLock(path, blocking=False):
            return False
    except Timeout:
        return True
