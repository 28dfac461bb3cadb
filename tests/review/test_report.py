"""The report's tables against hand-made answers, and its page in headless Chromium."""

import csv
import io
import json
import shutil
import statistics
import subprocess
import sys
import time
import urllib.request

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import sync_playwright

from harness import finish, start
from histories import STEPS, healthy, write_run
from normscope.commands import report
from normscope.errors import UserError

HOSTILE = '=1+1 | </script><img src=x onerror="document.title=1"> é'
RATES = (0.001, 0.01)


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    """Two rates with three seeds. Job 3 is job 0 until one layer's norm triples at step 200."""
    folder, jobs = tmp_path_factory.mktemp("sweep"), []
    for number in range(7):
        rate, seed = RATES[min(number // 3, 1)], number - 3 * min(number // 3, 1)
        overrides = [f"optimizer.learning_rate={rate}", f"seed={seed}"]
        jobs.append(
            {"number": number, "directory": str(number), "name": "", "overrides": overrides}
        )
        if number == 6:
            break  # It never started.
        curves, status = healthy(seed), {4: "diverged", 5: "running"}.get(number, "finished")
        curves["eval/losses/total"] *= 1 + number / 100
        if number == 3:
            curves["norms/late"][STEPS >= 200] *= 3
            curves["norms/stem"][STEPS >= 300] *= 3
        if number == 4:
            curves["norms/middle"][-1] = curves["losses/total"][-1] = np.nan
        curves[f"norms/{HOSTILE}"] = curves["norms/head"]
        config = {"seed": seed, "optimizer": {"learning_rate": rate, "beta": 0.9}, "name": "a"}
        config["name"] = HOSTILE if number == 1 else "plain"
        run = write_run(
            folder / str(number), curves, status=status, config=config, overrides=overrides
        )
        (run / "samples").mkdir()
        Image.new("RGB", (8, 8)).save(run / "samples" / "eval-0.png")
        sample = {"picture": "eval-0.png", "fields": {"question": f"{number} {HOSTILE}"}}
        (run / "samples" / "eval.json").write_text(json.dumps({"step": 500, "samples": [sample]}))
    plan = {"group": "g", "overrides": [], "config_dir": None, "working_dir": ".", "jobs": jobs}
    (folder / "sweep.json").write_text(json.dumps(plan))
    return folder


def exported(sweep, path, *flags):
    assert report.main([str(sweep), "-o", str(path), *flags]) == 0
    return path.read_text(encoding="utf-8-sig")


def test_the_csv_has_what_differs_and_no_formula(sweep, tmp_path):
    rows = list(csv.DictReader(io.StringIO(exported(sweep, tmp_path / "runs.csv"))))
    assert [row["status"] for row in rows[3:]] == ["finished", "diverged", "killed", "not started"]
    assert [row["seed"] for row in rows] == list("0120123")
    assert "optimizer.beta" not in rows[0]
    assert rows[1]["name"] == f"'{HOSTILE}"
    assert rows[4]["note"] == "Non-finite value at step 500 (forward) in middle"


def test_means_over_seeds_leave_out_and_count_the_runs_that_did_not_finish(sweep, tmp_path):
    low, high = csv.DictReader(io.StringIO(exported(sweep, tmp_path / "s.csv", "--over-seeds")))
    scores = [healthy()["eval/losses/total"].min() * (1 + number / 100) for number in range(4)]
    assert float(low["best eval/losses/total mean"]) == pytest.approx(statistics.mean(scores[:3]))
    assert float(low["best eval/losses/total std"]) == pytest.approx(np.std(scores[:3], ddof=1))
    assert float(high["best eval/losses/total mean"]) == pytest.approx(scores[3])
    assert [high[key] for key in ("n", "failed", "unfinished")] == ["1", "2", "1"]


def test_markdown_keeps_its_columns_and_shows_markup_as_text(sweep, tmp_path):
    lines = exported(sweep, tmp_path / "runs.md").splitlines()
    assert len({line.replace("\\|", "").count("|") for line in lines}) == 1
    assert "\\<img" in lines[3]


def test_only_an_earlier_page_is_overwritten(sweep, tmp_path):
    assert exported(sweep, tmp_path / "page.html") and exported(sweep, tmp_path / "page.html")
    (tmp_path / "notes.html").write_text("mine")
    with pytest.raises(UserError, match="is not a report page"):
        exported(sweep, tmp_path / "notes.html")
    with pytest.raises(UserError, match="holds no run"):
        exported(tmp_path, tmp_path / "page.html")


@pytest.mark.full
def test_damaged_and_empty_runs_are_listed_and_tensorflow_is_never_imported(sweep, tmp_path):
    shutil.copytree(sweep, copy := tmp_path / "copy")
    (copy / "0" / "run.json").write_text("{")
    (copy / "1" / "metrics.jsonl").unlink()
    code = (
        "import sys; from normscope.commands import diagnose, report; report.main(sys.argv[1:]); "
        "diagnose.main([sys.argv[1] + '/1']); assert not {'tensorflow', 'keras'} & set(sys.modules)"
    )
    command = [sys.executable, "-c", code, copy, "-o", tmp_path / "page.html"]
    assert "1 unreadable, 3 finished" in subprocess.check_output(command, text=True)


@pytest.fixture
def page(sweep, tmp_path):
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs Chromium on the PATH")
    exported(sweep, tmp_path / "page.html")
    complaints = []
    with sync_playwright() as playwright:
        flags = ["--host-resolver-rules=MAP * ~NOTFOUND"]
        browser = playwright.chromium.launch(executable_path=chromium, args=flags)
        page = browser.new_context(offline=True).new_page()
        page.on("pageerror", complaints.append)
        page.on("console", lambda m: m.type == "error" and complaints.append(m.text))
        page.on("request", lambda r: r.url.startswith("http") and complaints.append(r.url))
        page.goto((tmp_path / "page.html").as_uri())
        yield page
        assert page.title().endswith("normscope")
        browser.close()
    assert not complaints


@pytest.mark.full
def test_the_page_sorts_filters_exports_and_switches_runs(page):
    def listed():
        return "".join(page.locator("#table td.run").all_inner_texts())

    assert "(forward) in middle" in page.inner_text("#finding-list")
    assert (listed(), page.input_value("#run")) == ("0123456", "4")
    for expected in ("0123456", "5432106"):  # A blank stays last.
        page.get_by_role("button", name="best eval/").click()
        assert listed() == expected
    page.fill("#filter", "learning_rate=1e-2 -killed")
    assert listed() == "436"
    assert page.evaluate("[...new Set($('chart-left').data.map((t) => t.meta))]") == [3, 4]
    with page.expect_download() as download:
        page.click("#export-csv")
    with download.value.path().open(encoding="utf-8-sig") as file:
        assert [row["run"] for row in csv.DictReader(file)] == ["4", "3", "6"]

    page.locator("#table td.run", has_text="3").click()
    assert f"3 {HOSTILE}" in page.inner_text("#samples")
    assert page.evaluate("document.querySelector('#samples img').naturalWidth") == 8
    assert any(HOSTILE in text for text in page.locator("#heat-map .ytick").all_text_contents())
    page.locator("#collection-tabs").get_by_text("gradients").click()
    drawn = page.evaluate("$('heat-map').data[0].z[0]")
    np.testing.assert_allclose(drawn, np.log10(healthy(0)["gradients/stem/kernel"]), atol=1e-6)
    for run in "0123456":
        page.select_option("#run", run)
    page.check("#relative")
    page.get_by_text("Over seeds").click()
    assert page.locator("#table tbody tr").count() == 1


@pytest.mark.full
def test_the_page_names_the_layer_and_step_at_which_two_runs_part(page):
    page.select_option("#first", "0")
    page.select_option("#second", "3")
    assert "step 200, in norms/late" in page.inner_text("#verdict")
    page.select_option("#tolerance", "10")
    assert "agree in every layer up to step 500" in page.inner_text("#verdict")


@pytest.mark.full
def test_the_dashboard_serves_readable_names_and_the_settings_that_differ(train, tmp_path):
    train("seed=0", "logger=tensorboard")
    losses = train("seed=1").curve("losses/total")
    process = start("dashboard", tmp_path, "--port=0", script="-mnormscope")
    address = process.stdout.readline().split()[-1]
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def get(route, body=None):
        request = urllib.request.Request(address + route, body and json.dumps(body).encode())
        request.add_header("Content-Type", "text/plain")
        return json.load(opener.open(request))

    try:
        assert address.startswith("http://127.0.0.1:")
        for _ in range(300):  # TensorBoard loads its runs in the background.
            if len(runs := get("data/plugin/scalars/tags")) == 2:
                break
            time.sleep(0.2)
        names = ["run0 logger=tensorboard seed=0", "run1 logger=local seed=1"]
        assert sorted(runs) == names
        query = urllib.parse.urlencode({"run": names[1], "tag": "losses/total"})
        assert {s: v for _, s, v in get(f"data/plugin/scalars/scalars?{query}")} == losses
        experiment = get("data/plugin/hparams/experiment", {"experimentName": ""})
        assert [info["name"] for info in experiment["hparamInfos"]] == ["logger", "seed"]
        request = {"allowedStatuses": ["STATUS_UNKNOWN", "STATUS_SUCCESS"], "sliceSize": 9}
        groups = get("data/plugin/hparams/session_groups", request)["sessionGroups"]
        assert sorted(group["hparams"]["seed"] for group in groups) == [0, 1]
        assert all(group["metricValues"] for group in groups)
    finally:
        process.terminate()
    finish(process)
