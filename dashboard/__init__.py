"""The user interfaces: pages, charts and the command line.

`live` loads on first use, so that the command line imports no plotting library.
"""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from idealobs.dashboard.notebook import live

__all__ = ["live"]


def __getattr__(name: str) -> Any:
    if name != "live":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from idealobs.dashboard.notebook import live

    return live
