"""The dashboard in Chromium, with 500 stored studies, while a study keeps every core busy."""

import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import psutil

from benchmarks.harness import Measurement, measure_seconds
from idealobs.engine.scores import Scores
from idealobs.studies.execution.plan import Batch, Plan
from idealobs.studies.models.registry import get_model_class
from idealobs.studies.spec.files import list_presets
from idealobs.studies.spec.study import ObserverName, Study
from idealobs.studies.store.data_directory import DataDirectory
from idealobs.studies.store.store import Attempt, Store
from idealobs.studies.summary import compute_summary
from tests.support import http_client
from tests.support.browser_helpers import launch_chromium, open_monitored_page
from tests.support.chart_helpers import get_marks, get_screen_position
from tests.support.page_actions import get_button, get_field, get_link, submit_dialog
from tests.support.server_process import start_server

_SESSION_LIFETIME_SECONDS = 40

_CLICK_SCRIPT = """button => new Promise(resolve => {
    const start = performance.now()
    button.click()
    const check = () => button.ariaBusy ? requestAnimationFrame(check) : resolve(performance.now() - start)
    requestAnimationFrame(check)
})"""
"""Milliseconds from a click to the frame that shows the server's response."""

_CHANGE_SCRIPT = """(element, chart) => {
    const figure = [...Bokeh.documents[0].all_models].findLast(each => each.name == chart)
    const marks = figure.renderers.find(each => each.name == "marks")
    const part = element.getRootNode()
    const changed = (read) => new Promise(resolve => addEventListener("pointerup", (click) => {
        const check = () =>
            read() === before ? requestAnimationFrame(check) : resolve(performance.now() - click.timeStamp)
        const before = read()
        check()
    }, {once: true, capture: true}))
    window.delays = Promise.all([() => part.textContent, () => marks.data_source.data.y].map(changed))
}"""
"""Milliseconds from the next click to the frames in which a text and a chart's marks have changed."""


def run_benchmark(quick: bool) -> Iterator[Measurement]:
    repeats = 1 if quick else 3
    yield from measure_presets()
    with tempfile.TemporaryDirectory() as directory:
        home = Path(directory, "home")
        small, large = populate_store(Store(DataDirectory(home)))
        with start_server(home, "--workers", os.cpu_count()) as server:
            with launch_chromium() as browser, open_monitored_page(browser) as page:
                page.goto(server.link)
                measure_first_estimate(page, pairs=100_000)  # Compiles, and then stays running.
                yield from measure_page_loads(page, server.url, small, large, repeats)
                yield from measure_controls(page, repeats)
                yield Measurement(
                    "Run to a lumpy study's first estimate", measure_first_estimate(page, pairs=500), "s"
                )
                submit_dialog(page, "Delete", "Delete")
                open_tabs(page, server.url)
                times = [
                    measure_navigation(page, server.url, "?", page.locator("tbody tr"))[0]
                    for _ in range(repeats)
                ]
                yield Measurement("Load Studies, with 20 tabs open", statistics.median(times), "s")
                yield from measure_controls(page, repeats, ", with 20 tabs open")
                submit_dialog(page, "Delete", "Delete")
            yield measure_memory_growth(server, small, 100 if quick else 200)


def measure_targets() -> Iterator[Measurement]:
    """Yield only the slowest preset's first chart, and the controls with 20 tabs open on busy cores."""
    slowest = max(measure_presets(), key=lambda measurement: measurement.value)
    yield slowest._replace(label=f"{slowest.label} (the slowest preset)")
    with tempfile.TemporaryDirectory() as directory:
        populate_store(Store(DataDirectory(home := Path(directory, "home"))))
        with (
            start_server(home, "--workers", os.cpu_count()) as server,
            launch_chromium() as browser,
            open_monitored_page(browser) as page,
        ):
            page.goto(server.link)
            measure_first_estimate(page, pairs=100_000)
            open_tabs(page, server.url)
            yield from measure_controls(page, 5, ", with 20 tabs open")


def open_tabs(page, url: str) -> None:
    """Open 19 tabs of the Studies page beside `page`."""
    for _ in range(19):
        tab = page.context.new_page()
        tab.goto(url)
        wait_for_element(tab.get_by_label("Search"))
    page.bring_to_front()  # As when a user clicks in it. Chromium lowers the priority of the other tabs.


def measure_presets() -> Iterator[Measurement]:
    """Time a new user's click on each preset's card, starting with an empty cache."""
    with (
        tempfile.TemporaryDirectory() as directory,
        start_server(Path(directory, "home"), "--workers", os.cpu_count()) as server,
        launch_chromium() as browser,
        open_monitored_page(browser) as page,
    ):
        page.goto(server.link)
        for preset in list_presets():
            button = page.locator(f"[data-preset={preset}]")
            wait_for_element(button)
            seconds = measure_seconds(lambda: (button.click(), wait_for_element(page.locator("canvas"))))  # noqa: B023
            yield Measurement(f"Run the preset {preset}, to its first chart", seconds, "s")
            submit_dialog(page, "Delete", "Delete")


def populate_store(store: Store) -> tuple[str, str]:
    """Store 499 studies of 3 arms and one of 100 arms by 20,000 pairs, and return one id of each kind."""
    small = Study.load("three_collimators")
    systems = [{"name": f"S{number}", "width": 0.5 + number / 4} for number in range(20)]
    large = small.replace({"pairs": 20_000, "systems": systems, "observers": list(ObserverName.__args__)})
    first = store_finished_study(store, small.replace({"ideal.audit_every": 0}))
    table = store.get_score_table(first)
    layout, summary = store.results.get_layout(first), compute_summary(table)
    for _ in range(498):
        copy = store.create_study(
            table.study, layout, "test_user", get_model_class("lumpy").score_version, first
        )
        store.results.set_summary(copy, summary)
    return first, store_finished_study(store, large.replace({"ideal.audit_every": 0}))


def store_finished_study(store: Store, study: Study) -> str:
    """Store `study` as finished, with synthetic normal log likelihood ratios, and return its id."""
    plan, generator = Plan(study, store.home.arrays), np.random.default_rng(1)
    study_id = store.create_study(study, plan.layout, "test_user", get_model_class(study.kind).score_version)
    for point, system in enumerate(plan.scorers):
        shape, d = (len(system.arms), 2 * study.pairs), 1 + point / 20
        values = d * generator.normal(size=shape) + np.tile([-0.5, 0.5], study.pairs) * d**2
        scores = Scores(values, np.zeros(shape), np.zeros(shape, np.uint8))
        store.results.add_batches(study_id, [(Batch(point, range(shape[1])), scores)])
    store.results.set_summary(
        study_id, compute_summary(store.results.read_score_table(study_id, study, study.pairs))
    )
    store.start_attempt(study_id, for_server=False)
    store.end_attempt(Attempt(study_id, 1))
    return study_id


def wait_for_element(locator) -> None:
    """Poll `locator` every 40 ms; Playwright's own waits back off to 500 ms, too coarse for timing."""
    deadline = time.monotonic() + 120
    while not locator.count():
        if time.monotonic() > deadline:
            raise TimeoutError(f"{locator} never appeared.")
        time.sleep(0.04)


def measure_page_loads(page, url: str, small: str, large: str, repeats: int) -> Iterator[Measurement]:
    for label, query, selector in [
        ("Studies", "", "tbody tr"),
        ("New study, with its preview", "page=new&start=cardiac", ".gallery img"),
        ("Cluster", "page=cluster", "#workers"),
        ("a study of 3 arms, to its first chart", f"study={small}", "canvas"),
        ("a study of 100 arms by 20,000 pairs, to its first chart", f"study={large}", "canvas"),
    ]:
        times = [measure_navigation(page, url, f"?{query}", page.locator(selector)) for _ in range(repeats)]
        loading, following = np.median(times, axis=0)
        yield Measurement(f"Load {label}", loading, "s")
        yield Measurement(f"Follow a link to {label}", following, "s")
    wait_for_element(page.get_by_text("An example:"))
    yield measure_click(
        "Open Rename on that study", get_button(page, "Rename"), get_button(page, "Cancel"), repeats
    )
    yield from measure_chart_taps(page, repeats)
    yield from measure_filters(page, repeats)


def measure_chart_taps(page, repeats: int) -> Iterator[Measurement]:
    times = []
    for arm in get_marks(page, "auc-by-design", "arm")[:repeats]:
        tap = partial(page.mouse.click, *get_screen_position(page, "auc-by-design", arm))
        times.append(measure_delays(page, tap, page.get_by_role("combobox", name="Arm"), "roc-curves"))
    yield from report_delays("Tap a point of that study", times)


def measure_filters(page, repeats: int) -> Iterator[Measurement]:
    page.get_by_role("combobox", name="Filter by system").click()
    toggle, table = page.locator(".MuiMenuItem-root").first.click, page.locator("tbody").last
    times = [measure_delays(page, toggle, table, "auc-by-design") for _ in range(repeats)]
    page.mouse.click(5, 400)
    yield from report_delays("Filter that study", times)


def measure_delays(page, click: Callable[[], None], element, chart: str) -> list[float]:
    time.sleep(2)
    element.evaluate(_CHANGE_SCRIPT, chart)
    click()
    return page.wait_for_function("delays").json_value()


def report_delays(label: str, times: list[list[float]]) -> Iterator[Measurement]:
    text_delay, chart_delay = np.median(times, axis=0)
    yield Measurement(f"{label}, to the updated text", text_delay, "ms")
    yield Measurement(f"{label}, to the redrawn chart", chart_delay, "ms")


def measure_navigation(page, url: str, query: str, locator) -> tuple[float, float]:
    """Return the seconds until `locator` appears, from a blank tab and from another dashboard page."""
    page.goto("about:blank")
    loading = measure_seconds(
        lambda: (page.goto(url + query, wait_until="commit"), wait_for_element(locator))
    )
    get_link(page, "Compare").click()
    wait_for_element(page.get_by_text("Overlay several studies"))
    return loading, measure_seconds(lambda: (page.evaluate("history.back()"), wait_for_element(locator)))


def measure_controls(page, repeats: int, setting: str = "") -> Iterator[Measurement]:
    page.goto(
        page.url.partition("?")[0]
    )  # Reload, since after a link click the next click could hit the previous page.
    wait_for_element(page.locator("tbody tr"))
    yield measure_click(
        f"Turn the list's page{setting}", get_button(page, "Older"), get_button(page, "Newer"), repeats
    )
    page.locator("tbody a").first.click()
    wait_for_element(page.get_by_text("An example:"))
    yield measure_click(
        f"Pause the running study{setting}", get_button(page, "Pause"), get_button(page, "Resume"), repeats
    )


def measure_click(label: str, control, undo, repeats: int) -> Measurement:
    times = []
    for _ in range(repeats):
        times.append(control.evaluate(_CLICK_SCRIPT))
        undo.evaluate(_CLICK_SCRIPT)
        time.sleep(1)
    return Measurement(label, statistics.median(times), "ms")


def measure_first_estimate(page, pairs: int) -> float:
    get_link(page.get_by_role("navigation"), "New study").click()
    get_field(page, "pairs").fill(str(pairs))
    wait_for_element(page.locator("#preview:not(.stale) img"))
    return measure_seconds(
        lambda: (get_button(page, "Run").click(), wait_for_element(page.get_by_text("pairs of cases")))
    )


def measure_memory_growth(server, study_id: str, sessions: int) -> Measurement:
    """Measure RSS growth over `sessions` result-page sessions, after 100 warm-up sessions."""
    client = http_client.HttpClient(server.url)
    client.send_request(server.link.removeprefix(server.url))

    async def cycle_session() -> None:
        socket = await client.open_socket(client.create_session(f"?study={study_id}"))
        await socket.pull_document(until="Every arm")
        socket.connection.close()

    def measure_rss_megabytes(count: int) -> float:
        for _ in range(count):
            http_client.run_coroutine(cycle_session())
        time.sleep(_SESSION_LIFETIME_SECONDS)
        return psutil.Process(server.process.pid).memory_info().rss / 1e6

    sizes = [measure_rss_megabytes(100) for _ in range(1 + sessions // 100)]
    return Measurement(f"Server's growth over {sessions} sessions", sizes[-1] - sizes[0], "MB")
