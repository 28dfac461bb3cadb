"""Reading the report page, or the same page in TensorBoard's tab, in a browser."""

import json
from contextlib import contextmanager

from playwright.sync_api import expect

from harness import finish, start

PATIENCE = 60_000  # Milliseconds.


@contextmanager
def dashboard(*paths):
    process = start("dashboard", *paths, "--port=0", script="-mnormscope")
    try:
        yield process.stdout.readline().split()[-1]
    finally:
        process.terminate()
    finish(process)


def is_the_tab(url):
    return "/plugin/normscope/" in url


def tab_of(page):
    """The tab's frame, once it has drawn all that was chosen."""
    tab = page.frame_locator("iframe")
    expect(tab.locator("#heat-map .ytick").first).to_be_attached(timeout=PATIENCE)
    expect(tab.locator("body")).to_have_attribute("aria-busy", "false", timeout=PATIENCE)
    return next(frame for frame in page.frames if is_the_tab(frame.url))


def append_row(run, step, values):
    with (run / "metrics.jsonl").open("a") as file:
        print(json.dumps({"step": step} | values), file=file)


@contextmanager
def opened(browser, address, *, is_ours=lambda url: True):
    """Fails on a script's error, and on a request to any other host."""
    context = browser.new_context(viewport={"width": 1280, "height": 800})
    page, complaints = context.new_page(), []

    def check_request(request):
        if request.url.startswith("http") and not request.url.startswith(address.split("#")[0]):
            complaints.append(request.url)

    def check_message(message):
        if message.type == "error" and is_ours(message.location["url"]):
            complaints.append(message.text)

    page.on("pageerror", complaints.append)
    page.on("console", check_message)
    page.on("request", check_request)
    try:
        page.goto(address)
        yield page
    finally:
        context.close()
    assert not complaints, complaints


def show(page, view="#"):
    """As if the page were opened anew at this address, which takes much longer."""
    page.evaluate("(view) => { history.replaceState(null, '', view); drawFromAddress(); }", view)
    return page


def listed(page):
    return "".join(page.locator("#table td.run").all_inner_texts())


def lines(page, chart):
    """Each line's x and y, by its name in the legend."""
    traces = page.evaluate(f"$('{chart}').data.filter((trace) => trace.showlegend)")
    return {trace["name"]: (trace["x"], trace["y"]) for trace in traces}


def drawn_runs(page, chart="chart-left"):
    return page.evaluate(f"$('{chart}').data.filter((t) => t.showlegend).map((t) => t.meta)")


def axis_range(page, chart, axis):
    return page.evaluate(f"$('{chart}')._fullLayout.{axis}axis.range")


def zoom(page, chart, **ranges):
    """As a drag does. The `x` and `y` ranges are in columns of a map, and decades of a log axis."""
    changes = json.dumps({f"{axis}axis.range": ends for axis, ends in ranges.items()})
    page.evaluate(f"Plotly.relayout('{chart}', {changes}).then(() => null)")


def settled(page):
    """Once all that was chosen has been fetched and drawn."""
    expect(page.locator("body")).to_have_attribute("aria-busy", "false", timeout=PATIENCE)
    return page


def map_row(page, name, chart="heat-map"):
    cells = page.evaluate(f"$('{chart}').data[0]")
    return cells["customdata"][cells["y"].index(name)]


def press(page, chart, button):
    page.locator(f"#{chart} .modebar-btn[data-title='{button}']").dispatch_event("click")


def downloaded(page, action):
    with page.expect_download() as download:
        action()
    return download.value
