"""Launching and monitoring the Chromium on the PATH."""

import shutil
from contextlib import contextmanager
from tempfile import TemporaryDirectory
from urllib.parse import urlsplit

from playwright.sync_api import expect, sync_playwright

TIMEOUT_MILLISECONDS = 90_000
"""Enough for a loaded machine to compile the kernels."""

_EXECUTABLE_NAMES = ("chromium", "chromium-browser", "google-chrome", "chrome")
_CHROMIUM_OPTIONS = ["--disable-gpu"]  # Emulating a GPU costs more than drawing without one.
_LOCAL_HOSTS = (None, "localhost", "127.0.0.1")


def find_chromium():
    return next(filter(None, map(shutil.which, _EXECUTABLE_NAMES)), None)


@contextmanager
def launch_chromium():
    """Yield a browser whose first context has a profile on disk, in which it caches compiled JavaScript."""
    expect.set_options(timeout=TIMEOUT_MILLISECONDS)
    with (
        TemporaryDirectory(ignore_cleanup_errors=True) as profile,
        sync_playwright() as playwright,
        playwright.chromium.launch_persistent_context(
            profile,
            executable_path=find_chromium(),
            args=_CHROMIUM_OPTIONS,
            viewport={"width": 1280, "height": 900},
        ) as context,
    ):
        context.set_default_timeout(TIMEOUT_MILLISECONDS)
        yield context.browser


@contextmanager
def open_monitored_page(browser):
    """Yield a page without cookies or local storage.

    Afterwards, assert that no page had a console error, an `alert` or a request to another host.
    """
    context, browser_errors, origins = browser.contexts[0], [], set()

    def check_host(request):
        url = urlsplit(request.url)
        if url.hostname not in _LOCAL_HOSTS:
            browser_errors.append(f"request to {request.url}")
        elif url.hostname:
            origins.add(f"{url.scheme}://{url.netloc}")

    listeners = {
        "request": check_host,
        "weberror": lambda error: browser_errors.append(error.error.stack),
        "console": lambda message: message.type == "error" and browser_errors.append(message.text),
        "dialog": lambda dialog: (browser_errors.append(f"alert: {dialog.message}"), dialog.dismiss()),
    }
    for event, listener in listeners.items():
        context.on(event, listener)
    try:
        yield context.new_page()
    finally:
        blank_page, *pages = context.pages
        for page in pages:
            page.close()
        for event, listener in listeners.items():
            context.remove_listener(event, listener)
        context.set_offline(False)
        context.clear_cookies()
        session = context.new_cdp_session(blank_page)
        for origin in origins:
            session.send("Storage.clearDataForOrigin", {"origin": origin, "storageTypes": "local_storage"})
        session.detach()
    assert not browser_errors, browser_errors
