"""What counts as one setting, how runs are labelled, and which of them a filter leaves."""

import pytest

import normscope
from normscope.commands import report
from normscope.errors import UserError
from normscope.review.report import load_report
from studies import FILTERS, MISTAKEN_FILTERS, two_factors, two_sweeps
from studies import tested_run as write_tested


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    return folder, two_factors(folder)


@pytest.mark.parametrize(
    ("key", "values"),
    [
        ("logger.dashboards", ([], ["wandb"])),
        ("collections.names", (["norms"], [])),
        ("trainer.log_every", (10, 25)),
        ("data.root", ("/laptop/data", "/cluster/data")),
        ("name", ("first", "second")),
        ("model.dropout", (0, 0.0)),
    ],
)
def test_seeds_are_one_setting_whatever_else_cannot_change_their_result(tmp_path, key, values):
    for seed, value in enumerate(values):
        write_tested(tmp_path / str(seed), {key: value, "seed": seed}, 0.5 + seed / 5)
    (row,) = normscope.read(tmp_path).means
    assert (row["n"], row["test/accuracy mean"]) == (2, pytest.approx(0.6))


def test_other_data_and_a_setting_that_changes_with_the_logger_stay_apart(tmp_path):
    for seed in range(2):
        settings = {"data.root": f"/data/{seed}", "seed": seed}
        write_tested(tmp_path / "data" / str(seed), settings, 0.5, fingerprint=str(seed))
        settings = {"choices.logger": str(seed), "trainer.log_every": 10 + seed, "seed": seed}
        settings["trainer.eval_every"] = 10 + seed
        write_tested(tmp_path / "logger" / str(seed), settings, 0.5, overrides=[])
    for name in ("data", "logger"):
        assert [row["n"] for row in normscope.read(tmp_path / name).means] == [1, 1]


def test_a_seed_that_was_run_twice_counts_once_by_its_newest_run(tmp_path, capsys):
    for name, seed, result, day in (("a", 0, 0.9, 2), ("b", 0, 0.1, 1), ("c", 1, 0.7, 1)):
        settings = {"seed": seed, "logger.samples": day}
        write_tested(tmp_path / name, settings, result, created=f"2026-01-0{day}")
    (row,) = normscope.read(tmp_path).means
    assert (row["n"], row["repeated"], row["test/accuracy mean"]) == (2, 1, pytest.approx(0.8))
    assert report.main([str(tmp_path), "-o", str(tmp_path / "table.md")]) == 0
    assert "has the same settings and seed: b." in capsys.readouterr().out
    labels = [entry.label for entry in load_report([tmp_path]).entries]
    assert labels == ["a: seed=0 samples=2", "b: seed=0 samples=1", "c: seed=1"]


def test_watched_runs_without_a_seed_all_count(tmp_path):
    for number in range(2):
        write_tested(tmp_path / str(number), {"seed": None}, number, watched=True)
    assert [row["n"] for row in normscope.read(tmp_path).means] == [2]


def test_any_key_can_be_averaged(study):
    folder, right = study
    rows = normscope.read(folder, over="width").means
    assert [(row["optimizer.kind"], row["seed"]) for row in rows[2:4]] == [("adam", 2), ("sgd", 0)]
    expected = (right["sgd", 8][0].mean() + right["sgd", 16][0].mean()) / 2
    assert rows[3]["test/accuracy mean"] == pytest.approx(expected)
    assert [row["n"] for row in normscope.read(folder, over=["seed", "width"]).means] == [6, 6]
    with pytest.raises(UserError, match=r"--over is 'widht', which is no setting.*width"):
        normscope.read(folder, over="widht")
    with pytest.raises(UserError, match="a setting that all these runs share"):
        normscope.read(folder, over="monitor")
    rows = normscope.read(folder, over="seed,width", filter="width=8").means
    assert [row["n"] for row in rows] == [3, 3]


def test_labels_name_what_each_sweep_swept(tmp_path):
    found = load_report([two_sweeps(tmp_path)])
    assert found.entries[1].label == "rates/1: rate=0.1 seed=1"
    assert found.group_labels == ["rate=0.1", "rate=0.01", "depth=1", "depth=2"]


def test_a_table_has_the_columns_of_its_own_rows(tmp_path):
    arguments = [str(two_sweeps(tmp_path / "runs")), "--filter", "kind=steps"]
    assert report.main([*arguments, "-o", f"{tmp_path}/t.tex", "-o", f"{tmp_path}/t.md"]) == 0
    assert "\nmodel.depth & test/accuracy & n \\\\\n" in (tmp_path / "t.tex").read_text()
    header = (tmp_path / "t.md").read_text().splitlines()[0]
    assert header == "| run | status | test/accuracy | model.depth | seed | step |"


@pytest.mark.parametrize(("text", "left"), FILTERS.items())
def test_a_filter_leaves_the_runs_that_match(study, text, left):
    assert [int(row["run"]) for row in normscope.read(study[0], filter=text).runs] == left


def test_a_filter_that_takes_seeds_out_of_a_mean_names_them(study, tmp_path, capsys):
    for text, is_said in (("kind=adam -run=01", True), ("kind=adam", False)):
        assert report.main([str(study[0]), "--filter", text, "-o", f"{tmp_path}/r.html"]) == 0
        assert ("--filter leaves out 01, so" in capsys.readouterr().out) == is_said


def test_a_filter_compares_results_and_knows_the_settings_that_all_runs_share(study):
    folder, right = study
    results = [own.mean() for seeds in right.values() for own in seeds]
    rows = normscope.read(folder, filter="accuracy>0.7 monitor_mode=min").runs
    assert [int(row["run"]) for row in rows] == [n for n, r in enumerate(results) if r > 0.7]


@pytest.mark.parametrize(("text", "message"), MISTAKEN_FILTERS.items())
def test_a_mistaken_filter_gets_its_reason(study, text, message):
    with pytest.raises(UserError, match=message):
        normscope.read(study[0], filter=text)


def test_the_results_of_a_table_can_be_chosen(study, tmp_path):
    assert report.main([str(study[0]), "--result", "total", "-o", f"{tmp_path}/t.md"]) == 0
    assert "| status | losses/total | optimizer.kind" in (tmp_path / "t.md").read_text()
    twice = normscope.read(study[0], results=["accuracy,total", "test/accuracy"])
    results = [row["result"] for row in twice.differences("kind=sgd")]
    assert results == ["test/accuracy"] * 4 + ["losses/total"] * 4
    with pytest.raises(UserError, match=r"--result is 'acuracy'.*accuracy"):
        normscope.read(study[0], results="acuracy")
