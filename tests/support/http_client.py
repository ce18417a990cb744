"""A minimal HTTP and Bokeh websocket client for access-control tests."""

import asyncio
import json
import re
import ssl
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection, HTTPSConnection
from http.cookies import SimpleCookie
from typing import NamedTuple
from urllib.parse import urlencode, urlsplit

from tornado.httpclient import HTTPRequest
from tornado.websocket import websocket_connect

_RESPONSE_PATTERN = re.compile(r'\["request_id",1\],\["succeeded",(true|false)\]')


def run_coroutine(coroutine):
    """Run `coroutine` in a new thread, since Playwright runs an event loop in the main thread."""

    async def run_with_timeout():
        async with asyncio.timeout(90):
            return await coroutine

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, run_with_timeout()).result()


class HttpResponse(NamedTuple):
    status: int
    headers: object
    text: str


class HttpClient:
    """A client with cookies that does not follow redirects. Paths are relative to `url`."""

    def __init__(self, url, certificate=None):
        self.url = urlsplit(url)
        self.tls = ssl.create_default_context(cafile=certificate) if certificate else None
        self.cookies = SimpleCookie()

    def send_request(self, path="", method="GET", form=None, headers=None):
        netloc = self.url.netloc
        connection = HTTPSConnection(netloc, context=self.tls) if self.tls else HTTPConnection(netloc)
        request_headers = {"Content-Type": "application/x-www-form-urlencoded"} | self._build_headers(headers)
        try:
            connection.request(method, self.url.path + path, form and urlencode(form), request_headers)
            response = connection.getresponse()
            self.cookies.load(response.headers.get("Set-Cookie", ""))
            return HttpResponse(response.status, response.headers, response.read().decode(errors="replace"))
        finally:
            connection.close()

    def log_in(self, name, password):
        return self.send_request("login", "POST", {"name": name, "password": password})

    def create_session(self, query=""):
        """Load the page, and return the session token that its script would present."""
        return re.search(r'"token":"([^"]+)"', self.send_request(query).text)[1]

    async def open_socket(self, session, headers=None):
        """Return the websocket of `session`, or None if the server closes it before the ACK."""
        url = f"{'wss' if self.tls else 'ws'}://{self.url.netloc}{self.url.path}ws"
        request = HTTPRequest(url, headers=self._build_headers(headers), ssl_options=self.tls)
        socket = BokehSocket(await websocket_connect(request, subprotocols=["bokeh", session]))
        return socket if await socket.receive_message("ACK") else None

    def _build_headers(self, headers):
        cookies = "; ".join(f"{name}={morsel.value}" for name, morsel in self.cookies.items())
        return {"Cookie": cookies} | (headers or {})


class BokehSocket:
    """Bokeh's protocol: each message is a header, metadata and content."""

    def __init__(self, connection):
        self.connection = connection
        self.ready = False

    async def send_message(self, kind, content):
        for part in ({"msgid": kind, "msgtype": kind}, {}, content):
            await self.connection.write_message(json.dumps(part))

    async def send_event(self, name, values):
        event = {"type": "event", "name": name, "values": values}
        events = [{"kind": "MessageSent", "msg_type": "bokeh_event", "msg_data": event}]
        await self.send_message("PATCH-DOC", {"events": events})

    async def receive_message(self, kind):
        """Return the content of the next message of `kind`, or None if the socket closes first."""
        while (part := await self.connection.read_message()) is not None:
            if isinstance(part, str) and json.loads(part).get("msgtype") == kind:
                await self.connection.read_message()
                return await self.connection.read_message()
        return None

    async def pull_document(self, until=""):
        """Return the document JSON once it contains `until`, or None if the socket closes first."""
        if until and not self.ready:
            await self.send_event("document_ready", {})
            self.ready = True
        while True:
            await self.send_message("PULL-DOC-REQ", {})
            if (document := await self.receive_message("PULL-DOC-REPLY")) is None or until in document:
                return document
            await asyncio.sleep(0.1)

    async def trigger_action(self, action, **fields):
        """Send `action` to a study page, even if no button offers it, and return whether it succeeded."""
        document = json.loads(await self.pull_document(until="data-tab="))
        await self._send_action(_find_template(document, "data-tab="), action, fields, request_id=1)
        polling = asyncio.create_task(self._poll_server(_find_template(document, 'aria-label="Pages"')))
        try:
            while not (
                response := _RESPONSE_PATTERN.search(
                    (await self.receive_message("PATCH-DOC")).replace(" ", "")
                )
            ):
                pass
        finally:
            polling.cancel()
        return response[1] == "true"

    async def _poll_server(self, header):
        """Poll like a browser, since Panel can delay a response until its next write."""
        while True:
            await asyncio.sleep(1)
            await self._send_action(header, "poll", {}, request_id=2)

    async def _send_action(self, template, action, fields, request_id):
        message = {"action": action, "fields": fields, "request_id": request_id}
        await self.send_event("data_event", {"model": {"id": template["id"]}, "data": message})


def _find_template(document, text):
    (template,) = [
        model for model in _iterate_objects(document) if text in str(_get_model_data(model).get("html"))
    ]
    return template


def _iterate_objects(node):
    if isinstance(node, dict) and node.get("type") == "object":
        yield node
    for child in node.values() if isinstance(node, dict) else node if isinstance(node, list) else ():
        yield from _iterate_objects(child)


def _get_model_data(model):
    data = model.get("attributes", {}).get("data")
    return data.get("attributes", {}) if isinstance(data, dict) else {}
