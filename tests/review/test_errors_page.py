"""The section "Errors", in a report file and in the tab."""

import json

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from histories import HOSTILE
from normscope.review.page_data import errors
from normscope.review.page_html import report_page
from normscope.review.report import load_report
from pages import PATIENCE, axis_range, dashboard, is_the_tab, opened, tab_of, zoom
from predicted import classified, write_tested

OURS, THEIRS = classified(0, 3000), classified(1, 3000)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Two classifiers, a regression, and a run whose file is damaged."""
    folder = tmp_path_factory.mktemp("tested")
    run = write_tested(folder / "a", OURS)
    answers = np.where(THEIRS["prediction"] == "dog", "dachshund" * 20, THEIRS["prediction"])
    write_tested(folder / "b", THEIRS | {"prediction": answers}, seed=1)
    truths = np.arange(4000.0)
    answers = np.where(truths == 1234, 9000, truths + 1)
    amounts = {"target": truths, "prediction": answers, "mae": answers - truths}
    write_tested(folder / "c", {"example": range(4000)} | amounts, seed=2, fingerprint="other")
    write_tested(folder / "d", {"example": "x", "accuracy": ["#REF!"]}, seed=3)
    (run / "samples").mkdir()
    Image.new("RGB", (8, 8)).save(run / "samples" / "worst-0.png")
    sample = {"picture": "worst-0.png", "fields": {"example": HOSTILE, "loss": 3}, "wrong": True}
    (run / "samples" / "worst.json").write_text(json.dumps({"step": 500, "samples": [sample]}))
    return folder


def by_loss(mask):
    return OURS["example"][mask][np.argsort(-OURS["loss"][mask])].tolist()


def expect_listed(page, names):
    expect(page.locator("#errors-list-hint")).to_contain_text(f"{len(names)} examples")
    listed = page.locator("#errors-list td:first-child").all_inner_texts()
    assert listed == names[: max(len(listed), 3)]


def use_the_section(page):
    """The file and the tab must answer alike."""
    page.select_option("#errors-run", "a")
    wrong = (OURS["accuracy"] == 0).sum()
    expect(page.locator("#errors-verdict")).to_contain_text(f"{wrong:,} wrong", timeout=PATIENCE)
    expect_listed(page, by_loss(np.ones(3000, bool)))
    assert HOSTILE in page.inner_text("#errors-pictures figure:has(img)")

    is_confused = (OURS["target"] == "cat") & (OURS["prediction"] == "dog")
    page.locator("#errors-tables .confusions tbody tr").first.click()
    expect_listed(page, by_loss(is_confused))
    is_confused = (OURS["target"] == "dog") & (OURS["prediction"] == "007")
    page.locator(f"#errors-answers text:text-is('{is_confused.sum()}')").click(force=True)
    expect_listed(page, by_loss(is_confused))
    page.click("#errors-tables .classes th button:text-is('support')")
    page.locator("#errors-tables .classes tbody tr").first.press("Enter")
    expect_listed(page, by_loss(OURS["target"] == HOSTILE))
    assert HOSTILE in page.inner_text("#errors-list-title")
    page.evaluate("$('errors-scores').onClick({ pointIndex: 7 })")
    expect_listed(page, by_loss(OURS["probability"] > 0.9))

    page.select_option("#errors-other", "b")
    page.click("#disagreements-counts td:text-is('only the second right')")
    is_fixed = THEIRS["accuracy"] > OURS["accuracy"]
    expect(page.locator("#disagreements-hint")).to_contain_text(f"of {is_fixed.sum()} examples")
    widest = OURS["example"][np.argmax(OURS["loss"] - THEIRS["loss"])]
    assert page.locator("#disagreements-list td").first.inner_text() == widest
    page.select_option("#errors-other", "c")
    expect(page.locator("#disagreements-verdict")).to_contain_text("needs the same data")

    page.select_option("#errors-run", "d")
    damage = "d/predictions/examples.csv, line 2: accuracy is '#REF!', but should be a plain number"
    expect(page.locator("#errors-verdict")).to_have_text(f"{damage} such as 1234.5.")
    page.select_option("#errors-run", "c")
    expect(page.locator("#errors-answers-hint")).to_contain_text("3000 of 4000 values")
    assert 9000 in page.evaluate("$('errors-answers').data[1].y")
    page.locator("#errors-tables .ranges tbody tr").nth(2).click()
    expect_listed(page, ["1234", *(str(n) for n in range(1000, 1500) if n != 1234)])


@pytest.mark.full
def test_a_report_lists_the_examples_behind_each_number(browser, folder, tmp_path):
    file = tmp_path / "report.html"
    file.write_text(report_page(load_report([folder])))
    assert str(folder) not in file.read_text()
    with opened(browser, file.as_uri()) as page:
        zoom(page, "errors-scores", x=[0.2, 0.4])
        page.select_option("#run", "b")  # Which the section follows.
        assert axis_range(page, "errors-scores", "x") == [0, 1.01]
        for table in page.locator("#errors-tables .scroll").all():
            assert table.evaluate("(box) => box.scrollWidth <= box.clientWidth"), "for a long name"
        use_the_section(page)
        page.reload()
        expect(page.locator("#errors-list td").first).to_have_text("1234")


@pytest.mark.full
def test_the_tab_asks_for_errors_only_once_they_are_in_sight(browser, folder):
    with dashboard(folder) as address, opened(browser, address, is_ours=is_the_tab) as page:
        tab = tab_of(page)
        assert not tab.evaluate("answers.has('errors')")
        tab.click("nav a:text-is('Errors')")
        use_the_section(tab)


def test_a_file_holds_a_bounded_number_of_examples(folder, monkeypatch):
    monkeypatch.setattr(errors, "_HELD_EXAMPLES", 120)
    held = errors.held_examples(load_report([folder]))
    lists = [one for answer in held.values() for one in answer.get("lists", ())]
    assert 60 < sum(len(one["rows"]) for one in lists) <= 120 * 1.2
    assert lists[0]["count"] == 3000
