"""`idealobs serve`."""

from pathlib import Path
from typing import Annotated

import typer

from idealobs.dashboard.cli.gc_control import suspend_and_freeze_gc
from idealobs.dashboard.cli.options import Scheduler, Workers


def serve_dashboard(
    host: Annotated[str, typer.Option(metavar="H", help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, metavar="P", help="0 picks a free port.")] = 5006,
    workers: Workers = None,
    scheduler: Scheduler = None,
    browser: Annotated[bool, typer.Option(help="Open the link in a browser.")] = True,
    allowed_directories: Annotated[
        list[Path] | None,
        typer.Option(
            "--folder",
            metavar="PATH",
            exists=True,
            file_okay=False,
            help="A directory that studies may read, besides uploads. Repeat it for more.",
        ),
    ] = None,
    public_url: Annotated[
        str | None, typer.Option(metavar="URL", help="Behind a proxy: what users open, with its path prefix.")
    ] = None,
    certificate: Annotated[
        Path | None, typer.Option(metavar="FILE", exists=True, dir_okay=False, help="Serve HTTPS (PEM).")
    ] = None,
    key: Annotated[
        Path | None, typer.Option(metavar="FILE", exists=True, dir_okay=False, help="The certificate's key.")
    ] = None,
    plain_http: Annotated[
        bool, typer.Option("--plain-http", help="No TLS beyond loopback: for a network that you trust.")
    ] = False,
) -> None:
    """Serve the dashboard.

    It prints a link with a secret token. Once `idealobs users add` has made accounts, it asks for a password
    instead. Beyond loopback it uses HTTPS, with a self-signed certificate unless you give one.
    """
    with suspend_and_freeze_gc():
        from idealobs.dashboard.server import tls
        from idealobs.dashboard.server.address import ServerAddress, open_listening_sockets
        from idealobs.dashboard.server.logs import start_logging
        from idealobs.studies.store.data_directory import DataDirectory

        start_logging()
        # Before the slow imports, so that a port in use is reported immediately.
        home, sockets = DataDirectory(), open_listening_sockets(host, port)
        address = ServerAddress.from_options(host, sockets, public_url)
        address = address._replace(
            tls=tls.select_certificate(address, home, certificate, key, plain_http=plain_http)
        )

        from idealobs.dashboard.server import lifecycle
        from idealobs.dashboard.server.files import ServerFiles
        from idealobs.studies.execution.dask.cluster import Cluster
        from idealobs.studies.models.registry import list_usable_kinds

        list_usable_kinds()  # Imports the models, so that the first page load does not wait for them.
    files = ServerFiles(home, tuple(allowed_directories or ()))
    lifecycle.run_server(address, sockets, files, Cluster(workers, scheduler), browser=browser)
