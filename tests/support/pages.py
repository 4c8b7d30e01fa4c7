"""Reading and using the report's page in a browser."""

from commands import until

TOY = {"space": "toy:Toy", "executor": "inline", "early_stopping": False, "quiet": True}


def drawn(page, section, index=0):
    """A chart, once scrolling to it has had it drawn."""
    chart = page.locator(f"#{section} .chart").nth(index)
    chart.evaluate("chart => chart.scrollIntoView({block: 'center'})")
    chart.locator(".cartesianlayer .subplot").wait_for(state="attached")
    return chart


def traces(chart):
    return chart.evaluate("chart => chart.data")


def draw_everything(page):
    for index in range(page.locator("#sections section:visible .chart").count()):
        drawn(page, "sections section:visible", index)


def point_at(chart, x, y, click=True):
    """Use the mouse where the axes put these values."""
    left, top = chart.evaluate(
        """(chart, [x, y]) => {
            const {xaxis, yaxis} = chart._fullLayout;
            const {left, top} = chart.querySelector(".nsewdrag").getBoundingClientRect();
            return [left + xaxis.d2p(x), top + yaxis.d2p(y)];
        }""",
        [x, y],
    )
    chart.page.mouse.move(left, top)
    chart.page.locator("#tip").wait_for()
    if click:
        chart.page.mouse.click(left, top)


def zoom(chart):
    """Drag over the middle of a chart, and return its axes as `axes` gives them."""
    before, box = axes(chart), chart.locator(".nsewdrag").bounding_box()
    chart.page.mouse.move(box["x"] + 0.2 * box["width"], box["y"] + 0.2 * box["height"])
    chart.page.mouse.down()
    chart.page.mouse.move(box["x"] + 0.8 * box["width"], box["y"] + 0.8 * box["height"], steps=3)
    chart.page.mouse.up()
    until(lambda: axes(chart) != before, 60)
    return axes(chart)


def axes(chart):
    """The title, scale and range of a chart's x and y axes, once it is up to date."""
    until(lambda: not chart.evaluate("chart => chart.stale"), 60)
    return chart.evaluate(
        """({_fullLayout: {xaxis, yaxis}}) =>
            [xaxis, yaxis].map(({title, type, range}) => [title?.text, type, range])"""
    )


def shows(page, number):
    page.locator("#trial").get_by_role("heading", name=f"Trial {number}", exact=True).wait_for()
    return facts(page, "#trial")


def facts(page, within):
    pairs = "pairs => pairs.map(pair => [...pair.children].map(part => part.textContent))"
    return dict(page.locator(f"{within} dl > div").evaluate_all(pairs))


def table(page, within="#leaderboard"):
    cells = "rows => rows.map(row => [...row.cells].map(cell => cell.textContent))"
    header, *rows = page.locator(f"{within} tr").evaluate_all(cells)
    return [dict(zip(header, row, strict=True)) for row in rows]


def ids(page):
    return [int(row["id"]) for row in table(page)]
