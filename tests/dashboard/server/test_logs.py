import subprocess
import sys

START = "import logging; from idealobs.dashboard.server.logs import start_logging; start_logging()"


def capture_log(*lines):
    script = "\n".join([START, *lines])
    return subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stderr


def test_logging_url_with_token_is_redacted():
    log = capture_log("logging.getLogger('tornado.application').error('GET %s', '/?token=abc123&study=1')")
    assert log.endswith("GET /?token=...&study=1\n")


def test_logging_omits_only_closed_websocket_errors():
    log = capture_log(
        "import asyncio; from tornado.websocket import WebSocketClosedError",
        "async def write(error): raise error()",
        "async def main():",
        "    for error in (WebSocketClosedError, KeyError): asyncio.create_task(write(error))",
        "    await asyncio.sleep(0)",
        "asyncio.run(main())",
    )
    assert "KeyError" in log
    assert "WebSocketClosedError" not in log
