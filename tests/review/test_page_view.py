"""The page stays as its reader left it: in a link, after new data, a resize or another theme."""

import json
import re
import shutil
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect
from scipy import stats

import normscope
from histories import STEPS, ablated, healthy, write_repair, write_run
from normscope.commands import report
from pages import (
    PATIENCE,
    append_row,
    axis_range,
    dashboard,
    downloaded,
    is_the_tab,
    opened,
    press,
    tab_of,
)

pytestmark = pytest.mark.full
MENUS = ("run", "first", "second", "setting-a", "setting-b", "tag-left", "tag-right")


def written(runs, file):
    assert report.main([str(runs), "-o", str(file)]) == 0
    return file.as_uri()


def choices(page):
    values = {name: page.input_value(f"#{name}") for name in MENUS}
    values["collection"] = page.inner_text("#collection-tabs [aria-pressed=true]")
    return values | {name: page.is_checked(f"#{name}") for name in ("mean", "depth-mean")}


def top_of(page, section):
    return page.evaluate(f"$('{section}').getBoundingClientRect().top")


def expect_place(page, section, top):
    distance = f"() => Math.abs($('{section}').getBoundingClientRect().top - {top}) < 2"
    page.wait_for_function(distance)


def scroll_by(page, pixels):
    """Returns once the page has heard of it."""
    page.evaluate(
        "(pixels) => new Promise((done) => {"
        " addEventListener('scrollend', () => done(), { once: true }); scrollBy(0, pixels); })",
        pixels,
    )


def refresh(page, tab):
    """Returns once news has reached the tab, as from a poll that was already under way."""
    with page.expect_response(lambda reply: "/overview" in reply.url and reply.json()):
        tab.wait_for_function("() => !isFetching && Boolean(fetchAndDraw(fetchOverview))")


def colour_of(page, selector, name):
    text = page.locator(selector).first.evaluate(f"(node) => getComputedStyle(node).{name}")
    return [float(part) for part in re.findall(r"[\d.]+", text)[:3]]


def contrast(first, second):
    """As WCAG 2 defines it."""
    shares = np.array([first, second]) / 255
    linear = np.where(shares <= 0.04045, shares / 12.92, ((shares + 0.055) / 1.055) ** 2.4)
    darker, lighter = sorted(linear @ [0.2126, 0.7152, 0.0722] + 0.05)
    return lighter / darker


@pytest.fixture(scope="module")
def address(ablation, tmp_path_factory):
    return written(ablation, tmp_path_factory.mktemp("report") / "page.html")


@pytest.fixture(scope="module")
def live(ablation, tmp_path_factory):
    """A dashboard's address, and its folder, which the tests add to."""
    folder = tmp_path_factory.mktemp("live")
    for number in range(6):
        shutil.copytree(ablation / str(number), folder / f"run{number}")
    with dashboard(folder) as address:
        yield address, folder


def test_the_tab_compares_the_chosen_runs_and_the_drawn_seeds(browser, live):
    with opened(browser, live[0], is_ours=is_the_tab) as page:
        tab = tab_of(page)
        tab.select_option("#first", "run0")
        tab.select_option("#second", "run3")
        tab.select_option("#tolerance", "2")
        tab.fill("#filter", "run=run1,run2,run4,run5")
        tab.fill("#depth-step", "12")  # Step 300.
        tab = tab_of(page)
        assert "step 1, in norms/late" in tab.inner_text("#verdict")
        window = (STEPS >= 150) & (STEPS <= 300)
        norms = [[ablated(d, s)["norms/late"][window] for s in (1, 2)] for d in (1, 2)]
        first, second = np.log(np.mean(norms, axis=2)).mean(axis=1)
        assert "steps 150 to 300" in tab.inner_text("#ranking-hint")
        cells = tab.locator("#ranking-table tr", has_text="norms/late").inner_text().split("\t")
        assert cells[1:3] == [f"{np.exp(level):.3g}" for level in (first, second)]
        by_chance = 33 * 2 * stats.t.sf(4, 2)  # Of two seeds on either side.
        assert f"would give up to {by_chance:.2g}," in tab.inner_text("#ranking-verdict")


def test_new_runs_change_neither_the_open_tab_nor_a_link_to_it(browser, live, tmp_path):
    address, folder = live
    with opened(browser, address, is_ours=is_the_tab) as page:
        tab = tab_of(page)
        before = choices(tab)
        tab.click("nav >> text=Curves")
        link, top = page.url, top_of(tab, "curves")
        for seed in range(7):  # First in the table, with a finding, and enough to join the seeds.
            curves = healthy(seed)
            curves["gradients/late/kernel"][10:] *= 1e6 if seed == 0 else 1
            write_run(tmp_path / f"new{seed}", curves, config={"seed": seed})
        for run in tmp_path.glob("new*"):
            run.rename(folder / run.name)
        expect(tab.locator("#run option")).to_have_count(13, timeout=PATIENCE)
        assert choices(tab_of(page)) == before
        expect_place(tab, "curves", top)
        tab.fill("#smoothing", "0.5")
        assert choices(tab_of(page)) == before, "nor does a change that has no bearing on them"

        page.goto("about:blank")
        page.goto(link)
        tab = tab_of(page)
        assert choices(tab) == before
        expect_place(tab, "curves", top)
        for name in ("scalars", "normscope"):
            page.click(f"[data-plugin-id={name}]")
        expect_place(tab, "curves", top)

        tab.select_option("#run", "new0")
        after = choices(tab_of(page))
        assert (after["second"], after["collection"]) == ("new0", "gradients"), "these follow it"
        page.evaluate("document.body.classList.add('dark-mode')")  # As TensorBoard's switch does.
        expect(tab.locator("html")).to_have_attribute("data-theme", "dark")


def test_a_refresh_leaves_alone_what_the_reader_is_doing(browser, live, ablation, tmp_path):
    address, folder = live
    run = shutil.copytree(ablation / "6", tmp_path / "blown").rename(folder / "blown")
    link = f"{address}#normscope&p.normscope.run=blown"
    with opened(browser, link, is_ours=is_the_tab) as page:
        tab = tab_of(page)
        tab.locator("#chart-left").hover()
        box = tab.locator("#chart-left .nsewdrag").first.bounding_box()
        low, high = axis_range(tab, "chart-left", "x")
        page.mouse.move(box["x"] + 0.25 * box["width"], box["y"] + 100)
        page.mouse.down()
        page.mouse.move(box["x"] + 0.4 * box["width"], box["y"] + 100, steps=2)
        version = tab.evaluate("DATA.version")
        append_row(run, 1000, {"losses/total": 1e9})
        refresh(page, tab)
        page.mouse.move(box["x"] + 0.5 * box["width"], box["y"] + 100, steps=2)
        assert tab.evaluate("DATA.version") == version, "the news waits"
        page.mouse.up()
        tab.wait_for_function("(old) => DATA.version !== old", arg=version)
        tab = tab_of(page)
        dragged = low + np.array([0.25, 0.5]) * (high - low)
        np.testing.assert_allclose(axis_range(tab, "chart-left", "x"), dragged, atol=2)

        tab.hover("#depth-step", position={"x": 2, "y": 8})
        page.mouse.down()
        expect(tab.locator("#depth-step-value")).to_have_text("1", timeout=PATIENCE)
        append_row(run, 1025, {"losses/total": 1e9})
        refresh(page, tab)
        box = tab.locator("#depth-step").bounding_box()
        page.mouse.move(box["x"] + box["width"] / 2, box["y"] + 8)
        expect(tab.locator("#depth-step-value")).to_have_text("250", timeout=PATIENCE)
        page.mouse.up()

        press(tab, "chart-left", "Pan")
        tab.click("#run-findings summary")
        tab.locator("#table tbody.chosen input").focus()
        tab.evaluate("""() => {
          getSelection().selectAllChildren(document.querySelector("#run-findings .advice"));
          $("table").parentElement.style.height = "80px";
          $("table").parentElement.scrollTop = 40;
        }""")
        selected = tab.evaluate("getSelection().toString()")
        shutil.copytree(run, tmp_path / "another").rename(folder / "another")  # A row above it.
        write_repair(run, findings=[])
        for part, text in (("table", "another"), ("run-findings", "Ruled out")):
            expect(tab.locator(f"#{part}")).to_contain_text(text, timeout=PATIENCE)
        tab = tab_of(page)
        expect(tab.locator("#run-findings details")).to_have_attribute("open", "")
        expect(tab.locator("#table tbody.chosen input")).to_be_focused()
        assert tab.evaluate("getSelection().toString()") == selected != ""
        assert tab.evaluate("$('table').parentElement.scrollTop") >= 40
        assert tab.evaluate("$('chart-left').layout.dragmode") == "pan"

        tab.click("#run")
        (folder / "another").rename(tmp_path / "gone")
        refresh(page, tab)
        expect(tab.locator("#run:open")).to_be_attached()
        assert "another" in tab.inner_text("#table"), "until the menu is closed"
        page.keyboard.press("Escape")
        expect(tab.locator("#table")).not_to_contain_text("another", timeout=PATIENCE)


def test_a_reload_a_link_back_and_the_keyboard_keep_their_place(browser, address):
    with opened(browser, address) as page:
        current = page.locator("nav [aria-current]")
        page.click("nav >> text=Depth")
        expect(page.locator("nav")).to_be_in_viewport()
        expect(current).to_have_text("Depth")
        top = top_of(page, "depth")
        assert 0 <= top - page.locator("nav").bounding_box()["height"] < 30
        scroll_by(page, top_of(page, "curves") + 30)
        expect(current).to_have_text("Curves")
        page.reload()
        expect_place(page, "curves", -30)
        colleague = page.context.new_page()
        colleague.set_viewport_size({"width": 700, "height": 600})
        colleague.goto(page.url)
        expect_place(colleague, "curves", -30)
        colleague.close()
        page.click("nav >> text=Runs")
        page.click("#table tbody >> nth=1")
        expect(current).to_have_text("Inside a run")
        page.go_back()
        expect_place(page, "runs", top)
        page.go_back()
        expect_place(page, "curves", -30)

        box = page.locator("#table tbody input").nth(2)
        heading = page.locator("#table th button", has_text="test/")
        collection = page.locator("#collection-tabs button", has_text="weights")
        for control in (box, heading, collection):
            control.press("Space")
            expect(control).to_be_focused()
        assert "weights" in page.url
        assert page.locator("#table tbody input:not(:checked)").count() == 1
        more = page.locator("#collection-tabs select")
        for name in ("dead_units", "losses"):
            more.focus()
            more.select_option(name)
            expect(more).to_be_focused()
            assert f"collection={name}" in page.url


def test_charts_are_legible_in_the_dark_and_are_saved_for_print_after_a_resize(browser, address):
    def saved():
        picture = downloaded(page, lambda: press(page, "chart-left", "Save as PNG"))
        drawing = downloaded(page, lambda: press(page, "two-runs-map", "Save as SVG"))
        root = ElementTree.parse(drawing.path()).getroot()
        with Image.open(picture.path()) as image:
            return np.array(image.convert("RGB")), [node.get("style") for node in root.iter()]

    with opened(browser, address) as page:
        pixels, styles = saved()
        assert (pixels[0, 0] == 255).all()
        page.set_viewport_size({"width": 1000, "height": 700})
        page.wait_for_function("() => $('chart-left')._fullLayout.width < 500")
        np.testing.assert_array_equal(saved()[0], pixels)

        page.emulate_media(color_scheme="dark")
        expect(page.locator("html")).to_have_attribute("data-theme", "dark")
        card = colour_of(page, "#curves", "backgroundColor")
        assert max(card) < 60
        assert colour_of(page, "#table th", "backgroundColor") == card
        for text in ("#chart-left .xtick text", "#heat-map .ytick text", "#heat-map .cbaxis text"):
            assert contrast(colour_of(page, text, "fill"), card) > 4.5
        for number in range(page.locator("#chart-left .js-line").count()):
            line = colour_of(page, f"#chart-left .js-line >> nth={number}", "stroke")
            assert contrast(line, card) > 4.5
        dark_pixels, dark_styles = saved()
        np.testing.assert_array_equal(dark_pixels, pixels)
        assert [style for style in dark_styles if "url(" not in str(style)] == [
            style for style in styles if "url(" not in str(style)
        ]
        light, dark = page.evaluate("Object.values(themeColours).map((own) => [...own.values()])")
        assert len(set(dark) - set(light)) == len(dark) > 10, "so each leads to one light colour"

        page.select_option("#theme", "light")
        page.reload()
        assert colour_of(page, "#curves", "backgroundColor") == [255, 255, 255]


def test_a_notebook_has_samples_of_any_run_that_the_keyboard_enlarges(browser, tmp_path):
    for name in "ab":
        folder = write_run(tmp_path / name, healthy()) / "samples"
        folder.mkdir()
        rows = [{"picture": f"{n}.png", "fields": {"of": f"{name}{n}"}, "wrong": n} for n in (0, 1)]
        for row in rows:
            Image.new("RGB", (8, 8)).save(folder / row["picture"])
        (folder / "eval.json").write_text(json.dumps({"step": 500, "samples": rows}))
    (tmp_path / "book.html").write_text(f"<!doctype html>{normscope.read(tmp_path)._repr_html_()}")
    with opened(browser, (tmp_path / "book.html").as_uri()) as notebook:
        page = notebook.frames[1]
        expect(page.locator("#samples")).to_contain_text("of: a0", timeout=PATIENCE)
        page.select_option("#theme", "dark")  # The frame may not store it.
        expect(page.locator("html")).to_have_attribute("data-theme", "dark")
        page.locator("nav >> text=Samples").press("Enter")
        expect(page.locator("nav [aria-current]")).to_have_text("Samples")
        notebook.keyboard.press("Tab")
        expect(page.locator("#samples-run")).to_be_focused()
        page.select_option("#samples-run", "b")
        for key in ("Tab", "Enter"):
            notebook.keyboard.press(key)
        expect(page.locator("#enlarged")).to_contain_text("of: b0")
        assert page.locator("#enlarged img").bounding_box()["height"] > 2 * 260
        notebook.keyboard.press("ArrowRight")
        expect(page.locator("#enlarged figcaption")).to_have_text("wrongof: b1")
        notebook.keyboard.press("Escape")
        expect(page.locator("#enlarged")).to_be_hidden()
        expect(page.locator("#samples button").first).to_be_focused()
