"""Server startup and shutdown."""

import asyncio
import html
import logging
import os
import signal
import socket
import tempfile
import threading
import webbrowser
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import panel as pn
from bokeh.server.server import BaseServer
from tornado.httpserver import HTTPServer
from tornado.ioloop import IOLoop

from idealobs.dashboard import app
from idealobs.dashboard.jupyter_launcher import TOKEN_VARIABLE
from idealobs.dashboard.pages.drafts import Draft
from idealobs.dashboard.server.address import ServerAddress
from idealobs.dashboard.server.application import AuthenticatedApplication
from idealobs.dashboard.server.files import ServerFiles
from idealobs.dashboard.server.sessions import LoginRegistry
from idealobs.studies.execution.dask.cluster import Cluster
from idealobs.studies.execution.runner import Runner
from idealobs.studies.handle import User
from idealobs.studies.store.accounts import Accounts
from idealobs.studies.store.store import Store
from idealobs.studies.workspace import Workspace

logger = logging.getLogger(__name__)

_LOGIN_CHECK_SECONDS = 0.2
_MAX_BODY_BYTES = 1 << 16  # Enough for the login form; uploads use the websocket.


def run_server(
    address: ServerAddress,
    sockets: list[socket.socket],
    files: ServerFiles,
    cluster: Cluster,
    *,
    browser: bool,
) -> None:
    """Serve until Ctrl-C or SIGTERM. Running studies keep their state, so the next server continues them."""
    store = Store(files.home)
    launcher_token = os.environ.pop(TOKEN_VARIABLE, None)
    with ExitStack() as stack:
        stop_event = _install_signal_handlers()
        stack.enter_context(files.clean_up_uploads())
        logins = stack.enter_context(closing(LoginRegistry(Accounts(store.database), launcher_token)))
        runner = stack.enter_context(closing(Runner(store, cluster, is_server=True)))

        drafts: defaultdict[str, dict[str, Draft]] = defaultdict(dict)

        def create_page(user: User) -> pn.viewable.Viewable:
            workspace = Workspace(runner, user, files.get_file_access(user))
            return app.create_dashboard(
                app.Session(
                    workspace, files.get_upload_directory(user), f"{address.prefix}/logout", drafts[user.name]
                )
            )

        application = AuthenticatedApplication(create_page, address, logins, runner)
        show_token = logins.token and not launcher_token  # Under the launcher, stdout is Jupyter's log.
        link = f"{address.url}?token={logins.token}" if show_token else address.url
        logger.info("Listening at %s, with data in %s.", address.direct_url, files.home.root)
        hint = "Open this link, and keep it to yourself" if show_token else "Log in at this link"
        print(f"idealobs is running; Ctrl-C stops it. {hint}:\n\n{link}\n", flush=True)
        if browser and logins.token:
            stack.enter_context(_open_browser(link, files.home.ensure_subdirectory("server")))
        asyncio.run(_serve_requests(application, sockets, stop_event))
        logger.info("Stopping. Unfinished studies will continue at the next start.")


async def _serve_requests(
    application: AuthenticatedApplication, sockets: list[socket.socket], stop_event: threading.Event
) -> None:
    http = HTTPServer(
        application,
        ssl_options=application.address.tls,
        xheaders=bool(application.address.proxy),
        max_body_size=_MAX_BODY_BYTES,
    )
    http.add_sockets(sockets)
    server = BaseServer(IOLoop.current(), application, http)
    server.start()
    while not stop_event.is_set():
        application.close_expired_sockets()
        await asyncio.sleep(_LOGIN_CHECK_SECONDS)
    server.stop()


def _install_signal_handlers() -> threading.Event:
    """Return an event that the first SIGINT or SIGTERM sets. A repeated signal terminates the process."""
    stop_event = threading.Event()

    def handle_signal(signal_number: int, frame: object) -> None:
        stop_event.set()
        signal.signal(signal_number, signal.SIG_DFL)

    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, handle_signal)
    return stop_event


@contextmanager
def _open_browser(link: str, directory: Path) -> Iterator[None]:
    """Open `link` through a private redirect file, to keep the token out of the process arguments."""
    with tempfile.NamedTemporaryFile("w", suffix=".html", dir=directory) as file:
        file.write(f'<!doctype html><meta http-equiv="refresh" content="0;url={html.escape(link)}">')
        file.flush()
        threading.Thread(target=webbrowser.open, args=[Path(file.name).as_uri()], daemon=True).start()
        yield
