import socket

import pytest

from idealobs.dashboard.server import tls
from idealobs.dashboard.server.address import Proxy, ServerAddress, open_listening_sockets
from idealobs.studies.errors import InputError
from idealobs.studies.store.data_directory import DataDirectory

NETWORK = ServerAddress("lab.example.org", 5006, loopback=False)


def test_open_listening_sockets_port_in_use_suggests_option():
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        pytest.raises(InputError, match=r"in use.*--port"),
    ):
        open_listening_sockets("127.0.0.1", listener.getsockname()[1])


@pytest.mark.parametrize(
    ("url", "origin", "prefix"),
    [
        ("https://Lab.example.org:443/tools/idealobs/", "https://lab.example.org", "/tools/idealobs"),
        ("http://[::1]:8080", "http://[::1]:8080", ""),
        ("https://hub.example.org/user/ada@uni.edu/", "https://hub.example.org", "/user/ada@uni.edu"),
        ("/user/ada@uni.edu/", "", "/user/ada@uni.edu"),
        ("/user/ada%2Bx/idealobs", "", "/user/ada%2Bx/idealobs"),
    ],
)
def test_proxy_valid_url_returns_normalized_origin_and_prefix(url, origin, prefix):
    assert (Proxy.parse_url(url).origin, Proxy.parse_url(url).prefix) == (origin, prefix)


@pytest.mark.parametrize(
    "url",
    ["example.org/idealobs", "//x/a", "https://x/a?b", "https://x/(a)", "https://x:99999", "https://u@x"],
)
def test_proxy_invalid_url_is_rejected(url):
    with pytest.raises(InputError, match="--public-url"):
        Proxy.parse_url(url)


def test_select_certificate_non_loopback_defaults_to_self_signed(home):
    assert (
        tls.select_certificate(NETWORK._replace(loopback=True), DataDirectory(), None, None, plain_http=False)
        is None
    )
    assert tls.select_certificate(NETWORK, DataDirectory(), None, None, plain_http=True) is None
    assert tls.select_certificate(NETWORK, DataDirectory(), None, None, plain_http=False) is not None
    (key,) = home.glob("server/*.key")
    first = key.read_bytes()
    tls.select_certificate(NETWORK, DataDirectory(), None, None, plain_http=False)
    assert key.read_bytes() == first
    assert key.stat().st_mode & 0o077 == 0


def test_select_certificate_mismatched_key_is_rejected(tmp_path):
    (certificate, _), (_, key) = (
        tls.ensure_self_signed_certificate("one", tmp_path),
        tls.ensure_self_signed_certificate("other", tmp_path),
    )
    with pytest.raises(InputError, match=r"one\.crt.*--key"):
        tls.select_certificate(NETWORK, DataDirectory(), certificate, key, plain_http=False)
