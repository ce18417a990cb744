"""JIT decorators for the engine's kernels, and their on-disk cache.

numba invalidates its cache only when the file that defines a kernel changes, so it returns stale code after
an edit to a callee in another file. This cache is keyed by that file and its transitive engine imports.
"""

import hashlib
import re
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import UserWideCacheLocator
from numba.core.compiler_lock import global_compiler_lock
from numba.core.event import trigger_event
from numba.core.registry import cpu_target
from platformdirs import user_cache_path

Function = TypeVar("Function", bound=Callable[..., Any])

_LOCK_TIMEOUT_SECONDS = 60
_ENGINE_DIRECTORY = Path(__file__).parent
_ENGINE_IMPORT_PATTERN = re.compile(r"^\s*from idealobs\.engine([\w.]*) import", re.MULTILINE)


def kernel(function: Function) -> Function:
    """Compile `function` with fastmath, which vectorises loops but assumes that every value is finite."""
    return _compile_kernel(function, fastmath=True)


def strict_kernel(function: Function) -> Function:
    """Compile `function` with IEEE arithmetic, for code that depends on infinities or summation order."""
    return _compile_kernel(function, fastmath=False)


def inline_kernel(function: Function) -> Function:
    """Compile `function` with fastmath and force inlining, so that the caller's loop can vectorise."""
    return _compile_kernel(function, fastmath=True, forceinline=True)


def _compile_kernel(function: Function, **options: bool) -> Function:
    previous_locators = numba.config.CACHE_LOCATOR_CLASSES
    numba.config.CACHE_LOCATOR_CLASSES = f"{__name__}.{SourceLocator.__name__}"
    try:
        is_cached = _is_writable(_get_cache_root())
        dispatcher: Any = numba.njit(cache=is_cached, nogil=True, error_model="numpy", **options)(function)
    finally:
        numba.config.CACHE_LOCATOR_CLASSES = previous_locators
    if is_cached and not numba.config.DISABLE_JIT:
        dispatcher.compile = partial(_compile_under_file_lock, dispatcher)
    return cast(Function, dispatcher)


def _compile_under_file_lock(dispatcher: Any, signature: Any) -> Any:
    """Let one process compile an uncached kernel, while the others wait and then load its result."""
    directory, name = Path(dispatcher.stats.cache_path), dispatcher.__name__
    # Locks are taken in the order of the call graph, after numba's own, so they cannot deadlock.
    with global_compiler_lock, ExitStack() as stack:
        if not any(directory.glob(f"*.{name}-*.nbi")):
            from filelock import FileLock  # Deferred: only an uncached kernel needs it.

            event_data = {"dispatcher": dispatcher, "args": signature, "return_type": None}
            # Without the lock, as after a timeout, the kernel is merely compiled twice.
            with trigger_event("numba:compile", event_data), suppress(OSError, NotImplementedError):
                stack.enter_context(FileLock(directory / f"{name}.lock", timeout=_LOCK_TIMEOUT_SECONDS))
        return type(dispatcher).compile(dispatcher, signature)


class SourceLocator(UserWideCacheLocator):  # type: ignore[misc]
    """Cache locator whose directory name is the hash of the kernel's transitive source files."""

    def get_cache_path(self) -> str:
        return str(_get_cache_root() / _compute_source_hash(Path(self._py_file)))


@cache
def _get_cache_root() -> Path:
    """Return the cache directory for this CPU type.

    numba writes its cache index without a lock. If two CPU types shared one, as on a cluster's shared home,
    a race could give one of them the other's machine code.
    """
    target = repr(cpu_target.target_context.codegen().magic_tuple())
    root = numba.config.CACHE_DIR or user_cache_path("idealobs")
    return Path(root, "kernels", f"cpu-{hashlib.sha256(target.encode()).hexdigest()[:16]}")


@cache
def _is_writable(directory: Path) -> bool:
    try:
        directory.mkdir(parents=True, exist_ok=True)
        TemporaryFile(dir=directory).close()
    except OSError:
        return False
    return True


@cache
def _compute_source_hash(file: Path) -> str:
    sources: dict[Path, str] = {}
    pending_paths = [file]
    while pending_paths:
        if (path := pending_paths.pop()) not in sources:
            sources[path] = path.read_text(encoding="utf-8")
            for module in _ENGINE_IMPORT_PATTERN.findall(sources[path]):
                imported = _ENGINE_DIRECTORY.joinpath(*module.split("."))
                pending_paths += imported.glob("*.py") if imported.is_dir() else [imported.with_suffix(".py")]
    return hashlib.sha256("".join(sorted(sources.values())).encode()).hexdigest()[:16]
