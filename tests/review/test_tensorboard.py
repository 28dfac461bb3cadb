"""The Layers tab in a real TensorBoard, and what `normscope dashboard` serves beside it."""

import json
import shutil
import time
import urllib.request

import numpy as np
import pytest
from playwright.sync_api import expect

from harness import free_ports, start
from histories import HOSTILE, healthy, write_run
from normscope.review.run_cache import RunCache
from pages import (
    PATIENCE,
    append_row,
    dashboard,
    downloaded,
    is_the_tab,
    lines,
    listed,
    map_row,
    opened,
    press,
    tab_of,
)


def get(address, body=None):
    request = urllib.request.Request(address, body and json.dumps(body).encode())
    request.add_header("Content-Type", "text/plain")
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
        return json.load(response)


def test_only_a_change_gives_the_overview_a_new_version(tmp_path):
    cache = RunCache([tmp_path])
    assert cache.overview()["runs"] == []
    first, _ = (write_run(tmp_path / name, healthy()) for name in "ab")
    before = cache.overview()
    assert cache.overview() is before
    append_row(first, 525, {"losses/total": 0.25})
    versions = [[run["version"] for run in o["runs"]] for o in (before, cache.overview())]
    assert [old == new for old, new in zip(*versions, strict=True)] == [False, True]
    wanted = {"tags": ["losses/total"], "samples": False}
    (details,) = cache.details({"a": wanted, "../unknown": wanted})
    assert details["blocks"][0]["steps"] == [[1, 1], [24, 1], [25, 20]], "gaps, up to step 525"


@pytest.mark.full
def test_the_dashboard_opens_on_the_tab_and_keeps_its_view(browser, sweep):
    with dashboard(sweep) as address, opened(browser, address, is_ours=is_the_tab) as page:
        tab = tab_of(page)
        assert "(forward) in middle" in tab.inner_text("#finding-list")
        assert HOSTILE in tab.locator("#heat-map .ytick").all_text_contents()
        tab.fill("#filter", "seed=2")
        for run in "25":
            tab.select_option("#run", run)
        page.go_back()
        expect(tab.locator("#run")).to_have_value("2")
        page.reload()
        tab = tab_of(page)
        assert (listed(tab), tab.input_value("#run")) == ("25", "2")
        np.testing.assert_allclose(map_row(tab, "late"), healthy(2)["norms/late"], rtol=1e-6)
        assert f"2 {HOSTILE}" in tab.inner_text("#samples")

        for name in ("scalars", "normscope"):
            page.click(f"[data-plugin-id={name}]")
        page.reload()
        tab = tab_of(page)
        assert listed(tab) == "25"
        table = downloaded(page, lambda: tab.click("#export-md"))
        assert len(table.path().read_text().splitlines()) == 2 + 2
        picture = downloaded(page, lambda: press(tab, "heat-map", "Save as PNG"))
        assert picture.path().read_bytes().startswith(b"\x89PNG")


@pytest.mark.full
def test_plain_tensorboard_finds_the_tab_which_follows_the_runs(
    browser, ablation, tmp_path, tmp_path_factory
):
    shutil.copytree(ablation / "0", tmp_path / "0")
    (port,) = free_ports(1)
    flags = [f"--logdir={tmp_path}", f"--port={port}", "--host=127.0.0.1"]
    process, address = start(*flags, script="-mtensorboard.main"), f"http://127.0.0.1:{port}/"
    try:
        assert any(address in line for line in process.stderr)
        with opened(browser, address, is_ours=is_the_tab) as page:
            tab = tab_of(page)
            append_row(tmp_path / "0", 525, {"losses/total": 0.25, "norms/late": 7})
            # By a rename, so that the page never sees half a run.
            shutil.copytree(ablation / "6", tmp_path_factory.mktemp("new") / "6").rename(
                tmp_path / "6"
            )
            expect(tab.locator("#table td.run")).to_have_count(2, timeout=PATIENCE)
            tab.select_option("#run", "0")
            tab = tab_of(page)
            steps, losses = next(iter(lines(tab, "chart-left").values()))
            assert (steps[-1], losses[-1], map_row(tab, "late")[-1]) == (525, 0.25, 7)
            expect(tab.locator("#finding-list")).to_contain_text("6: ", timeout=PATIENCE)
    finally:
        process.kill()
        process.communicate()


@pytest.mark.full
def test_the_dashboard_serves_readable_names_and_the_settings_that_differ(train, tmp_path):
    train("seed=0", "logger=tensorboard")
    losses = train("seed=1").curve("losses/total")
    names = ["run0 seed=0", "run1 seed=1"]
    with dashboard(tmp_path) as address:
        assert address.startswith("http://127.0.0.1:")
        plugins = f"{address}data/plugin"
        for _ in range(300):  # TensorBoard loads its runs in the background.
            if len(get(f"{plugins}/scalars/tags")) == 2:
                break
            time.sleep(0.2)
        assert sorted(get(f"{address}data/runs")) == names
        query = urllib.parse.urlencode({"run": names[1], "tag": "losses/total"})
        assert {s: v for _, s, v in get(f"{plugins}/scalars/scalars?{query}")} == losses
        experiment = get(f"{plugins}/hparams/experiment", {"experimentName": ""})
        assert [info["name"] for info in experiment["hparamInfos"]] == ["logger", "seed"]
        request = {"allowedStatuses": ["STATUS_UNKNOWN", "STATUS_SUCCESS"], "sliceSize": 9}
        groups = get(f"{plugins}/hparams/session_groups", request)["sessionGroups"]
        assert sorted(group["hparams"]["seed"] for group in groups) == [0, 1]
        assert all(group["metricValues"] for group in groups)
