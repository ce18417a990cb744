"""Playwright locators and user actions for the dashboard pages."""

import tomli_w
from playwright.sync_api import expect

from idealobs.studies.spec.study import Study

MARKUP = "<img src=x onerror=alert(1)>**b**$$\\x$${{7}}\"'</textarea>"

SMALL_STUDY = {
    "name": "Quick",
    "pairs": 6,
    # A chain on a smaller field takes nearly as long, but its batches hold many more pairs.
    "background": {"kind": "lumpy", "field_of_view": [64, 64], "mean_lumps": 2, "width": 3},
    "signal": {"amplitude": 0.15},
    "ideal": {"method": "metropolis", "iterations": 5000},
    "systems": [{"name": "A"}, {"name": "B", "width": 2}],
}
LONG_RUNNING_STUDY = SMALL_STUDY | {"name": "Endless", "pairs": 20_000}


def get_button(scope, name):
    return scope.get_by_role("button", name=name, exact=True)


def get_link(scope, name):
    return scope.get_by_role("link", name=name, exact=True)


def get_field(page, key):
    return page.locator(f'[name="{key}"]')


def load_study_file(page, settings, *files):
    """Upload `settings` as a study file, with the data `files`, into the form."""
    toml = {"name": "study.toml", "mimeType": "text/plain", "buffer": tomli_w.dumps(settings).encode()}
    data = [{"name": f.name, "mimeType": "application/octet-stream", "buffer": f.read_bytes()} for f in files]
    get_field(page, "study file").set_input_files([toml, *data])
    expect(get_field(page, "name")).to_have_value(settings["name"])


def run_study(page, settings):
    """Submit a study through the form, and return its id."""
    get_link(page.get_by_role("navigation"), "New study").click()
    load_study_file(page, settings)
    get_button(page, "Run").click()
    expect(page.get_by_role("tab", name="Results")).to_be_visible()
    return page.url.rpartition("=")[2]


def expect_state(scope, state):
    expect(scope.locator(f".chip.{state}")).to_be_visible()


def submit_dialog(page, command, confirmation, **values):
    """Open the dialog of `command`, fill in `values`, and click `confirmation`."""
    get_button(page, command).click()
    dialog = page.get_by_role("dialog")
    for name, text in values.items():
        get_field(dialog, name).fill(str(text))
    get_button(dialog, confirmation).click()
    expect(dialog).to_be_hidden()


def download_file(page, control):
    with page.expect_download() as download:
        control.click()
    return download.value.path()


def store_paused_study(workspace, settings=SMALL_STUDY, owner=None, version_offset=0):
    """Insert a paused study without scores into the store, and return its id."""
    plan = workspace.plan_study(Study.from_dict(settings))
    version = plan.scorers[0].model.score_version - version_offset
    return workspace.runner.store.create_study(plan.study, plan.layout, owner or workspace.user.name, version)


def assert_fits_window(page, locator):
    width = page.viewport_size["width"]
    page.wait_for_function(
        "([elements, width]) => elements.map(element => element.getBoundingClientRect())"
        ".every(box => box.left >= 0 && box.right <= width)",
        arg=[locator.element_handles(), width],
    )
