"""The jupyter-server-proxy entry point, which adds idealobs to JupyterLab's launcher."""

import secrets
import sys
from typing import Any

TOKEN_VARIABLE = "IDEALOBS_LAUNCHER_TOKEN"
TOKEN_HEADER = "X-Idealobs-Token"

_STARTUP_TIMEOUT_SECONDS = 120


def create_proxy_config() -> dict[str, Any]:
    """Return the jupyter-server-proxy settings that start and proxy `idealobs serve`.

    Any local account can connect to the port, so the server requires a token. It receives the token in its
    environment, and Jupyter adds it to the requests of its authenticated user.
    """
    token = secrets.token_hex(24)
    return {
        "command": [
            *(sys.executable, "-P", "-c", "from idealobs.dashboard.cli import main; main()"),
            *("serve", "--no-browser", "--port={port}", "--public-url={base_url}idealobs"),
        ],
        "environment": {TOKEN_VARIABLE: token},
        "request_headers_override": {TOKEN_HEADER: token},
        "absolute_url": True,
        "timeout": _STARTUP_TIMEOUT_SECONDS,
        "new_browser_tab": True,  # The dashboard forbids framing.
        "launcher_entry": {"title": "idealobs"},
    }
