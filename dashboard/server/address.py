"""The server's listening sockets, public URL, and Host and Origin checks."""

import errno
import ipaddress
import re
import socket
import ssl
from typing import NamedTuple
from urllib.parse import urlsplit

from tornado.httputil import HTTPServerRequest
from tornado.netutil import bind_sockets, is_valid_ip

from idealobs.studies.errors import InputError

_HOST_NAME = re.compile(r"[\w.-]+", re.ASCII)
# Tornado uses the prefix unescaped in route patterns. JupyterHub percent-encodes user names, except for "@".
_PATH_PREFIX = re.compile(r"(/(?!\.)([\w.~@-]|%[0-9A-F]{2})+)*", re.ASCII)
_DEFAULT_PORTS = {"http": 80, "https": 443}


def open_listening_sockets(host: str, port: int) -> list[socket.socket]:
    try:
        return bind_sockets(port, host)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise InputError(
                f"Port {port} is in use, perhaps by another `idealobs serve`; "
                "choose another with --port, or any free one with --port 0."
            ) from None
        raise InputError(
            f"Cannot listen on {host!r}, port {port}: {error.strerror}; check --host and --port."
        ) from None


class Proxy(NamedTuple):
    """The public URL of a reverse proxy. `origin` and `host` are empty if only its path is known."""

    origin: str
    host: str
    prefix: str

    @classmethod
    def parse_url(cls, url: str) -> "Proxy":
        """Parse the value of --public-url: an HTTP or HTTPS URL, or an absolute path alone."""
        if url.startswith("/") and _PATH_PREFIX.fullmatch(url.removesuffix("/")):
            return cls("", "", url.removesuffix("/"))
        error = InputError(f"--public-url: cannot use {url!r}; write it like https://example.org/idealobs.")
        try:
            parts = urlsplit(url)
            host, port, prefix = parts.hostname or "", parts.port, parts.path.removesuffix("/")
        except ValueError:
            raise error from None
        is_ipv6 = ":" in host
        if (
            parts.scheme not in _DEFAULT_PORTS
            or not (is_ipv6 or _HOST_NAME.fullmatch(host))
            or not _PATH_PREFIX.fullmatch(prefix)
            or any((parts.username is not None, parts.query, parts.fragment))
        ):
            raise error
        host = f"[{host}]" if is_ipv6 else host
        port_suffix = "" if port in (None, _DEFAULT_PORTS[parts.scheme]) else f":{port}"
        return cls(f"{parts.scheme}://{host}{port_suffix}", host, prefix)


class ServerAddress(NamedTuple):
    host: str
    port: int
    loopback: bool
    proxy: Proxy | None = None
    tls: ssl.SSLContext | None = None

    @classmethod
    def from_options(cls, host: str, sockets: list[socket.socket], public_url: str | None) -> "ServerAddress":
        """Return the address of `sockets`. A wildcard `host` is replaced with the machine's host name."""
        addresses = [ipaddress.ip_address(listener.getsockname()[0]) for listener in sockets]
        return cls(
            socket.gethostname() if any(address.is_unspecified for address in addresses) else host,
            sockets[0].getsockname()[1],
            all(address.is_loopback for address in addresses),
            Proxy.parse_url(public_url) if public_url else None,
        )

    @property
    def prefix(self) -> str:
        return self.proxy.prefix if self.proxy else ""

    @property
    def direct_url(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{'https' if self.tls else 'http'}://{host}:{self.port}{self.prefix}/"

    @property
    def url(self) -> str:
        return f"{self.proxy.origin}{self.prefix}/" if self.proxy and self.proxy.origin else self.direct_url

    def is_valid_host(self, request: HTTPServerRequest) -> bool:
        """Return False if the Host header of `request` could come from DNS rebinding to loopback."""
        if self.tls or not self.loopback:
            return True
        name, allowed_hosts = request.host_name, (self.host.lower(), self.proxy.host if self.proxy else None)
        return (
            name in allowed_hosts or name.rpartition(".")[2] == "localhost" or is_valid_ip(name.strip("[]"))
        )

    def is_same_origin(self, request: HTTPServerRequest) -> bool:
        """Return False for a cross-origin `request`. SameSite cookies do not distinguish ports."""
        allowed_origins = {
            f"{request.protocol}://{request.host}".lower(),
            self.proxy.origin if self.proxy and self.proxy.origin else None,
        }
        return request.headers.get("Origin") in {None, *allowed_origins}
