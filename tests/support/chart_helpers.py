"""Helpers that read and locate a chart's marks in the browser."""

# The last model with this name: the document can retain charts of a previous page.
_FIGURE = "name => [...(window.Bokeh?.documents[0]?.all_models ?? [])].findLast(each => each.name == name)"
_MARKS = f"name => ({_FIGURE})(name)?.renderers.find(each => each.name == 'marks').data_source.data"


def scroll_to_chart(page, name):
    """Scroll the figure `name` into view, which triggers its rendering."""
    heading = page.locator(f"[data-figure={name}]:visible")
    heading.evaluate("element => element.scrollIntoView({block: 'center'})")


def wait_for_chart(page, name):
    scroll_to_chart(page, name)
    page.wait_for_function(
        f"name => {{ const m = ({_FIGURE})(name); return !!m && Bokeh.index.find_one(m)?.has_finished() }}",
        arg=name,
    )


def get_marks(page, name, column):
    return page.evaluate(f"([name, column]) => [...({_MARKS})(name)?.[column] ?? []]", [name, column])


def wait_for_marks(page, name, condition):
    """Wait until `condition`, a JavaScript expression over the marks' columns `data`, is true."""
    scroll_to_chart(page, name)
    page.wait_for_function(
        f"name => {{ const data = ({_MARKS})(name); return !!data && {condition} }}", arg=name
    )


def get_y_range(page, name):
    return page.evaluate(f"name => {{ const r = ({_FIGURE})(name).y_range; return [r.start, r.end] }}", name)


def get_screen_position(page, name, arm):
    """Scroll to the chart `name`, and return the viewport coordinates of the mark of `arm`."""
    wait_for_chart(page, name)
    row = get_marks(page, name, "arm").index(arm)
    return page.evaluate(
        f"""([name, x, y]) => {{
            const view = Bokeh.index.find_one(({_FIGURE})(name))
            view.el.scrollIntoView({{block: "center"}})
            const box = view.canvas_view.el.getBoundingClientRect()
            return [box.left + view.frame.x_scale.compute(x), box.top + view.frame.y_scale.compute(y)]
        }}""",
        [name, get_marks(page, name, "x")[row], get_marks(page, name, "y")[row]],
    )


def choose_option(page, label, option):
    page.get_by_role("combobox", name=label).click()
    page.locator(".MuiMenuItem-root").get_by_text(option, exact=True).click()


def get_y_tick_labels(page, name):
    return page.evaluate(f"name => [...({_FIGURE})(name).left[0].major_label_overrides.values()]", name)
