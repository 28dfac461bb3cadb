"""The coordinate check and the other views of collections=geometry, on generated sweeps."""

import csv
import json
import re
from itertools import product

import numpy as np
import pytest
from playwright.sync_api import expect
from scipy import stats

import normscope
from histories import HOSTILE, healthy, write_run
from normscope.commands import report
from normscope.errors import UserError
from normscope.loggers.tensorboard import _layout
from normscope.review.coordinate_check import coordinate_checks, size_keys
from normscope.review.figures.coordinates import draw_checks
from normscope.review.figures.dashboard_views import draw_layer_views
from normscope.review.layer_names import shared_names
from normscope.review.report import load_report
from normscope.runs.directory import RunDirectory
from normscope.runs.tags import GEOMETRY
from pages import PATIENCE, dashboard, is_the_tab, lines, opened, settled, show, tab_of

STEPS = np.array([1, 5, 10, 50])
WIDTHS, SEEDS = (32, 64, 128, 256), (0, 1)
POWERS = {"stem": -0.5, "middle": 0.0, HOSTILE: 0.5, "head": 1.0}  # Without a base model.


def changes(layer, width, seed, is_scaled):
    """Over `STEPS`. The noise differs from step to step, and so does the fitted slope."""
    random = np.random.default_rng([list(POWERS).index(layer), width, seed])
    power = 0 if is_scaled else POWERS[layer]
    return 0.01 * STEPS * (width / 32) ** power * np.exp(0.05 * random.normal(size=len(STEPS)))


def write_sized(path, by_layer, config, rows=None, **state):
    curves = {f"changes/{name}": np.broadcast_to(one, 4) for name, one in by_layer.items()}
    curves |= {f"rms/{name}": np.ones(4) for name in by_layer} | {"losses/total": 1 / STEPS}
    write_run(path, curves, steps=STEPS[:rows], config=config, **state)
    (path / "layers.json").write_text(json.dumps({"activations": list(by_layer), "variables": []}))


def write_widths(folder):
    """Run 7, the widest without a base model, diverges after step 5. Run 16 has another rate."""
    grid = [*product([None, ["model.hidden_dim=32"]], WIDTHS, SEEDS, [0.01]), (None, 32, 0, 0.1)]
    for number, (base, width, seed, rate) in enumerate(grid):
        by_layer = {"input": 0} | {name: changes(name, width, seed, base) for name in POWERS}
        by_layer["output"] = by_layer["head"] * (1 + 1e-7)
        config = {"seed": seed, "model": {"hidden_dim": width, "filter_dim": 4 * width}}
        config["optimizer"] = {"base_model": base, "learning_rate": rate}
        ending = {"rows": 2, "status": "diverged"} if number == 7 else {}
        typed = [f"model.hidden_dim={width}"]
        write_sized(folder / str(number), by_layer, config, overrides=typed, **ending)
    return folder


@pytest.fixture(scope="module")
def widths(tmp_path_factory):
    return write_widths(tmp_path_factory.mktemp("widths"))


def logs_of(layer, step, is_scaled):
    runs = list(product(WIDTHS, SEEDS))[: 8 if is_scaled or step <= 5 else 7]
    values = [changes(layer, *run, is_scaled)[step == STEPS][0] for run in runs]
    return np.log([width for width, _ in runs]), np.log(values)


@pytest.mark.plain
@pytest.mark.parametrize(("asked", "step"), [(None, 10), (7, 5), (50, 50)])
def test_slopes_and_intervals_are_those_of_numpy_for_each_setting(widths, asked, step):
    checks = normscope.read(widths).coordinate_check(step=asked)
    assert [(check["step"], check["sizes"]) for check in checks] == [(step, list(WIDTHS))] * 2
    for is_scaled, check in enumerate(checks):
        assert [layer["name"] for layer in check["layers"]] == ["input", *POWERS, "output"]
        assert check["layers"].pop()["repeats"]
        for layer in check["layers"][1:]:
            x, y = logs_of(layer["name"], step, is_scaled)
            (slope, _), covariance = np.polyfit(x, y, 1, cov=True)
            reach = stats.t.ppf(0.975, len(x) - 2) * np.sqrt(covariance[0, 0])
            found = [layer["slope"], layer["low"], layer["high"], layer["means"][0]]
            wanted = [slope, slope - reach, slope + reach, np.exp(y[:2].mean())]
            np.testing.assert_allclose(found, wanted, rtol=1e-9)
    plain, scaled = ([layer["trend"] for layer in check["layers"]] for check in checks)
    assert (plain, scaled[1:]) == (["zero", "falls", "steady", "rises", "rises"], ["steady"] * 4)
    verdict = checks[0]["verdict"]
    assert (
        "2 of 4 layers blow up and 1 fades as the model grows from model.hidden_dim=32" in verdict
    )
    assert "Blowing up: head (slope" in verdict
    assert "The same as the layer before: output. Also changing: model.filter_dim." in verdict
    fate = "Counted, but failed later" if step == 5 else "Left out"
    assert re.search(rf"{fate}[^:]*: run 7 \(hidden_dim=256, diverged\)", verdict)
    assert "no layer blows up or fades" in checks[1]["verdict"]


@pytest.mark.plain
def test_scatter_a_warm_up_and_two_runs_are_not_taken_for_more_than_they_are(tmp_path):
    for number, (width, value) in enumerate([(8, 1), (8, 9), (16, 2), (16, 16)]):
        late = np.array([0, 0, 0, 1.0])
        by_layer = {"noisy": value * late, "dying": (width == 8) * late}
        write_sized(tmp_path / str(number), by_layer, {"seed": number % 2, "model": {"n": width}})
    (check,) = normscope.read(tmp_path).coordinate_check()
    noisy, dying = check["layers"]
    assert (check["step"], noisy["trend"], dying["trend"]) == (50, "unclear", "zero")
    assert noisy["slope"] > 0.9
    assert "no layer clearly blows up" in check["verdict"]
    (pair,) = normscope.read(tmp_path, filter="seed=0").coordinate_check()
    assert pair["layers"][0]["slope"] == pytest.approx(1)
    assert pair["layers"][0]["low"] is None
    assert "Two runs cannot tell a slope from chance" in pair["verdict"]


@pytest.mark.plain
def test_runs_that_all_diverged_are_checked_before_they_did(tmp_path):
    for width in (8, 16, 32):
        by_layer = {"head": np.array([1, width, np.nan, np.nan]), "late": 0}
        config = {"model": {"width": width}}
        write_sized(tmp_path / str(width), by_layer, config, rows=3, status="diverged")
    (check,) = normscope.read(tmp_path).coordinate_check()
    assert (check["step"], check["layers"][0]["slope"]) == (5, pytest.approx(1))


@pytest.mark.plain
def test_watched_models_of_one_process_are_matched_from_their_first_layer_and_their_last(tmp_path):
    first = 0
    for depth in (1, 2, 4):
        names = [f"dense_{n}" if n else "dense" for n in range(first, first + depth + 1)]
        by_layer = dict.fromkeys(names, 1.0) | {names[-1]: depth**0.5}
        config = {"seed": None, "name": f"mlp{depth}", "settings": {"depth": depth}}
        write_sized(tmp_path / str(depth), by_layer, config, watched=True)
        first += len(names)
    (check,) = normscope.read(tmp_path).coordinate_check()
    slopes = {layer["name"]: layer["slope"] for layer in check["layers"]}
    wanted = {"dense": 0, "dense_1": 0, "dense_2": None, "dense_3": None, "last dense": 0.5}
    assert list(slopes.items()) == [(name, pytest.approx(one)) for name, one in wanted.items()]


@pytest.mark.plain
def test_layers_are_matched_within_their_parents():
    short = ["conv2d", "block_0/dense", "block_1/dense_1", "step_0"]
    long = ["conv2d_1", "block_0/dense_2", "block_1/dense_3", "block_2/dense_4", "step_0"]
    ours, theirs = shared_names([short, long])
    assert ours == ["conv2d", "block_0/dense", "last block/dense", "step_0"]
    assert theirs == [*ours[:2], "block_1/dense_3", *ours[2:]]


@pytest.mark.plain
@pytest.mark.parametrize("key", ["optimizer.learning_rate", "settings.batch_size", "model.dropout"])
def test_a_setting_that_is_no_size_is_checked_only_on_request_and_in_other_words(tmp_path, key):
    group, name = key.split(".")
    for value in (2, 4, 8) if name == "batch_size" else (0.1, 0.2, 0.4):
        write_sized(tmp_path / str(value), {"head": value}, {group: {name: value}})
    assert size_keys(load_report([tmp_path])) == []
    with pytest.raises(UserError, match="no width or depth"):
        normscope.read(tmp_path).coordinate_check()
    (check,) = normscope.read(tmp_path).coordinate_check(name)
    assert re.match(rf"In changes at step 10, 1 of 1 layer rises from {key}=", check["verdict"])


@pytest.mark.plain
def test_the_command_prints_writes_and_draws_the_check(widths, tmp_path, capsys):
    report.main([str(widths), f"-o={tmp_path}/runs.md"])
    printed = capsys.readouterr().out
    assert printed.count("as the model grows from model.hidden_dim") == 2
    assert re.search(r"In no check, .*: run 16 ", printed)
    outputs = [f"-o={tmp_path}/check.{kind}" for kind in ("csv", "svg")]
    report.main([str(widths), "--x=hidden_dim", "--tag=changes", "--step=5", *outputs])
    slope = np.polyfit(*logs_of("head", 5, False), 1)[0]
    assert re.search(rf"changes/head +5 +\+{slope:.3f} \[", capsys.readouterr().out)
    rows = list(csv.DictReader((tmp_path / "check.csv").read_text().splitlines()))
    assert (rows[4]["tag"], float(rows[4]["slope"])) == ("changes/head", pytest.approx(slope))
    assert f"head (slope {slope:+.2f})" in (tmp_path / "check.svg").read_text()
    values, slopes, *_ = draw_checks(coordinate_checks(load_report([widths]), None, step=5)).axes
    means = np.exp(logs_of("head", 5, False)[1].reshape(4, 2).mean(axis=1))
    np.testing.assert_allclose(values.lines[-1].get_xydata(), np.column_stack([WIDTHS, means]))
    assert (values.get_xscale(), values.get_yscale()) == ("log", "log")
    np.testing.assert_allclose(slopes.lines[-2].get_xydata(), [[slope, 3]])


@pytest.mark.plain
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--x=base_model", "needs positive numbers"),
        ("--x=hidden_dim --step=51", "from 1 to the last step, 50"),
        ("--x=hidden_dim --tag=accuracy", "takes no --tag accuracy"),
        ("--x=hidden_dim --by=seed", "takes no --by"),
        ("--x=hidden_dim --filter=run=0,16", "all these runs share"),
    ],
)
def test_a_check_that_cannot_be_made_is_refused(widths, tmp_path, options, message):
    with pytest.raises(UserError, match=message):
        report.main([str(widths), "--tag=changes", *options.split(), f"-o={tmp_path}/check.png"])


@pytest.mark.full
def test_the_page_and_the_tab_draw_the_check_unasked(browser, widths, tmp_path):
    def assert_drawn(page, step, is_scaled):
        expect(page.locator("#check-verdicts button").last).to_contain_text(
            f"at step {step},", timeout=PATIENCE
        )
        x, y = logs_of("head", step, is_scaled)
        sizes, means = lines(settled(page), "check-values")["head"]
        np.testing.assert_allclose(means, [np.exp(y[x == np.log(n)].mean()) for n in sizes])
        assert page.evaluate("$('check-slopes').data.at(-1).x") == pytest.approx(
            np.polyfit(x, y, 1)[:1]
        )

    report.main([str(widths), f"-o={tmp_path}/page.html"])
    with opened(browser, (tmp_path / "page.html").as_uri()) as page:
        assert_drawn(page, 10, False)
        assert HOSTILE in page.inner_text("#check-verdicts")
        assert "other settings: run 16 " in page.inner_text("#check-hint")
        page.select_option("#check-step", "50")
        page.locator("#check-verdicts button").last.click()
        assert_drawn(page, 50, True)
        assert "although they are not drawn: 1, 3" in show(page, "#filter=seed%3D0").inner_text(
            "#check-hint"
        )
    with dashboard(widths) as address, opened(browser, address, is_ours=is_the_tab) as page:
        tab = tab_of(page)
        assert_drawn(tab, 10, False)
        tab.select_option("#check-step", "5")
        assert_drawn(tab, 5, False)
        tab.fill("#filter", "hidden_dim<200")
        expect(tab.locator("#check-verdicts")).to_contain_text("=32 to 128", timeout=PATIENCE)


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    """Run 1 is run 0, but for the stable rank of one kernel. Run 2 has the usual collections."""
    folder, curves = tmp_path_factory.mktemp("pair"), healthy()
    for layer in ("stem", "middle", "late", "head"):
        for name in ("rms", "eval/rms", "changes", "effective_rank"):
            curves[f"{name}/{layer}"] = curves[f"norms/{layer}"] / 2
        for name in ("spectral_norm", "stable_rank"):
            curves[f"{name}/{layer}/kernel"] = curves[f"weights/{layer}/kernel"] / 2
    curves |= {f"gradient_noise/{name}": 9 / curves["losses/total"] for name in ("global", "trace")}
    config = {"collections": {"names": ["norms", *GEOMETRY]}}
    write_run(folder / "0", curves, config=config)
    curves["stable_rank/late/kernel"] /= 2
    write_run(folder / "1", curves, config=config)
    write_run(folder / "2", healthy())
    return folder


@pytest.mark.plain
def test_the_collections_are_layers_in_every_view_and_no_results(pair):
    first, _, usual = load_report([pair]).runs
    layers = ["stem", "middle", "late", "head"]
    wanted = dict.fromkeys(("rms", "changes", "effective_rank", "eval/rms"), layers)
    wanted |= {
        name: [f"{one}/kernel" for one in layers] for name in ("spectral_norm", "stable_rank")
    }
    assert first.layers == usual.layers | wanted
    assert (first.entry.metrics, first.findings) == (usual.entry.metrics, usual.findings)
    assert normscope.read(pair / "0", pair / "1").compare()["tag"] == "stable_rank/late/kernel"
    depths = draw_layer_views(RunDirectory(pair / "0")).depths
    assert depths["changes"][-1] == (3, "head", healthy()["norms/head"][-1] / 2)
    charts = [chart for part in _layout(GEOMETRY).category for chart in part.chart]
    patterns = [chart.multiline.tag[0] for chart in charts[4:]]  # After the usual four.
    added = first.curves.keys() - usual.curves.keys()
    assert all(any(re.match(one, tag) for one in patterns) for tag in added)
    assert all(any(re.match(one, tag) for tag in added) for one in patterns)


@pytest.mark.full
def test_the_page_offers_the_collections_and_the_noise_scale(browser, pair, tmp_path):
    report.main([str(pair), f"-o={tmp_path}/page.html"])
    with opened(browser, (tmp_path / "page.html").as_uri() + "#run=0&first=0&second=1") as page:
        assert page.is_hidden("#coordinates")
        assert "in stable_rank/late/kernel" in page.inner_text("#verdict")
        page.click("#depth-tabs >> text=effective_rank")
        assert "effective rank of the activation at step 500" in page.inner_text("#depth-chart")
        page.click("#show-noise")
        _, values = next(iter(lines(page, "chart-right").values()))
        np.testing.assert_allclose(values, 9 / healthy()["losses/total"], rtol=1e-6)
