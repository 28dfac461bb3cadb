"""The error analysis against NumPy and SciPy, from `normscope.read` and from the command."""

import csv
import json
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import normscope
from histories import HOSTILE, healthy, write_run
from normscope.commands.errors import main
from normscope.errors import UserError
from normscope.review.error_analysis.intervals import interval_text
from normscope.runs.directory import RunDirectory
from normscope.runs.predictions import read_predictions
from predicted import CLASSES, classified, write_tested

pytestmark = pytest.mark.plain

RELEASED = Path(__file__).parents[1] / "released" / "runs"


def interval(row, name):
    return row[f"{name}_low"], row[f"{name}_high"]


def wilson(hits):
    return pytest.approx(stats.binomtest(hits.sum(), len(hits)).proportion_ci(method="wilson"))


def printed(capsys, *arguments):
    assert main([*map(str, arguments), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_classes_confusions_types_and_calibration_match_a_count_by_hand(tmp_path):
    columns = classified(0)
    truths, answers, probabilities, hits, types, _, losses = columns.values()
    results = normscope.read(write_tested(tmp_path / "a", columns))
    errors = results.errors

    confused = Counter(zip(truths[hits == 0], answers[hits == 0], strict=True))
    assert {(r["target"], r["prediction"]): r["count"] for r in errors["confusions"]} == confused
    commonest = errors["confusions"][0]
    assert commonest["share"] == max(confused.values()) / (truths == commonest["target"]).sum()
    assert [row["class"] for row in errors["classes"]] == list(CLASSES)
    for row in errors["classes"]:
        recalled, chosen = hits[truths == row["class"]], hits[answers == row["class"]]
        assert (row["support"], row["predicted"]) == (len(recalled), len(chosen))
        assert [row["recall"], row["precision"]] == pytest.approx([recalled.mean(), chosen.mean()])
        assert row["f1"] == pytest.approx(stats.hmean([recalled.mean(), chosen.mean()]))
        assert interval(row, "recall") == wilson(recalled)
        assert interval(row, "precision") == wilson(chosen)
    assert {row["value"]: interval(row, "accuracy") for row in errors["types"]} == {
        name: wilson(hits[types == name]) for name in ("what", "how many")
    }

    bins = (np.round(probabilities * 100).astype(int) - 1) // 10
    gaps = [abs((hits - probabilities)[bins == n].sum()) for n in range(10)]
    assert [row["count"] for row in errors["calibration"]] == np.bincount(bins)[2:].tolist()
    assert errors["summary"][0]["calibration_error"] == pytest.approx(sum(gaps) / 600)
    assert [row["loss"] for row in results.examples] == losses.tolist()
    assert [row["target"] for row in results.examples] == truths.tolist()


def test_copies_within_a_group_do_not_narrow_an_interval(tmp_path):
    errors = np.random.default_rng(0).exponential(size=12)
    columns = {"example": range(120), "group": np.arange(120) // 10, "loss": errors.repeat(10)}
    (amounts,) = normscope.read(write_tested(tmp_path / "a", columns)).errors["summary"]
    expected = stats.t.interval(0.95, 11, errors.mean(), stats.sem(errors))
    assert interval(amounts, "mean") == pytest.approx(expected)

    hits = (errors > 0.7) * 1
    run = write_tested(tmp_path / "b", columns | {"accuracy": hits.repeat(10)})
    (shares,) = normscope.read(run).errors["summary"]
    # Wilson's ends are the shares from which the observed one is just this many errors away.
    effective = 120 * (stats.sem(hits.repeat(10)) / stats.sem(hits)) ** 2
    ends = np.array(interval(shares, "mean"))
    distances = (ends - hits.mean()) / np.sqrt(ends * (1 - ends) / effective)
    np.testing.assert_allclose(distances, stats.t.interval(0.95, 11))


def test_examples_with_a_blank_group_are_independent(tmp_path):
    losses = np.random.default_rng(0).exponential(size=12)
    columns = {"example": range(12), "group": ["a"] + [""] * 11, "loss": losses}
    (found,) = normscope.read(write_tested(tmp_path / "a", columns)).errors["summary"]
    expected = stats.t.interval(0.95, 11, losses.mean(), stats.sem(losses))
    assert interval(found, "mean") == pytest.approx(expected)


@pytest.mark.parametrize("reworded", [str.upper, lambda name: name.replace("_", " ").title()])
def test_headings_that_a_spreadsheet_reworded_give_the_same_analysis(tmp_path, reworded):
    columns = classified(0) | {"group": np.arange(600) // 20}
    mean, errors = {"test/accuracy": columns["accuracy"].mean()}, []
    for name, spelled in (("a", str), ("b", reworded)):
        cells = {spelled(heading): own for heading, own in columns.items()}
        results = normscope.read(write_tested(tmp_path / name / "run", cells, metrics=mean))
        errors.append((results.errors, results.examples))
    assert errors[0] == errors[1]

    both = normscope.read(write_tested(tmp_path / "c", columns | {"Target": range(600)}))
    assert (both.examples[7]["Target"], both.examples[7]["target"]) == ("7", columns["target"][7])


def test_an_interval_keeps_the_digits_in_which_its_ends_differ():
    ends = [(0.78612, 0.87449), (1000.123, 1000.456), (1234.5, 5678.9), (0, 0)]
    texts = ["0.786 to 0.874", "1000.1 to 1000.5", "1234 to 5679", "0 to 0"]
    assert [interval_text(*pair) for pair in ends] == texts


def test_each_of_several_outputs_gets_the_tables_that_suit_it(tmp_path, capsys):
    truths = np.arange(16.0)
    answers = truths + np.where(truths >= 14, -3, 0.5)
    columns = {
        "example": range(16),
        "loss": np.ones(16),
        "price/target": truths,
        "price/prediction": answers,
        "price/mae": abs(answers - truths),
        "tags/target": ["sea bird sea", "sea bird", "", "sea"] * 4,
        "tags/prediction": ["sea", "sea bird", "sea", "sea"] * 4,
        "tags/exact_match": [0, 1, 0, 1] * 4,
        "words/target": ["a b b"] * 16,
        "words/prediction": ["a a b"] * 16,
        "words/accuracy": [2 / 3] * 16,
        "depth/mae": truths,
    }
    outputs = {
        "price": {"task": "regression", "shape": [1]},
        "tags": {"task": "multilabel", "shape": [2], "classes": ["sea bird", "sea"]},
        "words": {"task": "classification", "shape": [3, 2]},
        "depth": {"task": "regression", "shape": [32, 32]},
    }
    run = write_tested(tmp_path / "a", columns, target={"outputs": outputs})
    price, tags, words, depth = printed(capsys, run, "-o", tmp_path / "all.svg")
    ranges = [(row["from"], row["to"], row["mae"], row["bias"]) for row in price["ranges"]]
    assert ranges == [*((n, n + 1, 0.5, 0.5) for n in range(0, 14, 2)), (14, 15, 3, -3)]
    assert [row["example"] for row in price["worst"][:2]] == ["14", "15"]
    scores = {row["class"]: (row["precision"], row["recall"]) for row in tags["classes"]}
    assert scores == {"sea bird": (1, 0.5), "sea": (2 / 3, 1)}
    assert words["confusions"] == [{"target": "b", "prediction": "a", "count": 16, "share": 0.5}]
    assert [row["count"] for row in depth["distribution"]] == np.histogram(truths, 4)[0].tolist()
    titles = ("price: predicted against true", "tags: scores by label", "words: confusions")
    assert all(title in (tmp_path / "all.svg").read_text() for title in titles)


def test_soft_scores_blanks_and_losses_that_are_not_finite(tmp_path, capsys):
    columns = {
        "example": "abcde",
        "target": ["red", "red", "red", "", "red"],
        "prediction": ["red", "pink", "pink", "blue", "blue"],
        "accuracy": [1, 1, 0.3, "", 0],
        "loss": [0.1, 0.2, 5, "", "nan"],
    }
    run = write_tested(tmp_path / "a", columns, metrics={"test/accuracy": 0.9})
    (found,) = printed(capsys, run)
    assert (found["scored"], found["mean"]) == (4, pytest.approx(2.3 / 4))
    assert [(r["prediction"], r["count"]) for r in found["confusions"]] == [
        ("blue", 1),
        ("pink", 1),
    ]
    assert [row["example"] for row in found["worst"]] == list("ecba")
    assert "Left out: 1 of 5" in found["notes"][0]
    assert "is 0.9, but the rows of predictions/examples.csv give 0.575" in found["notes"][1]


def test_the_episodes_of_a_siamese_net_have_confusions_too(tmp_path):
    columns = {"example": "abc", "target": "xxy", "prediction": "xyy"}
    run = write_tested(tmp_path / "a", columns | {"one_shot_accuracy": [1, 0, 1]})
    (row,) = normscope.read(run).errors["confusions"]
    assert (row["target"], row["prediction"], row["share"]) == ("x", "y", 0.5)


def test_two_runs_are_joined_by_name_and_only_on_the_same_data(tmp_path, capsys):
    ours, theirs = classified(0), classified(1)
    first = write_tested(tmp_path / "a", ours)
    second = write_tested(tmp_path / "b", {name: own[:99:-1] for name, own in theirs.items()})
    a, b = ours["accuracy"][100:] == 1, theirs["accuracy"][100:] == 1
    differs = (ours["prediction"] != theirs["prediction"])[100:]
    (found,) = printed(capsys, first, second)
    masks = [a & ~b, b & ~a, ~a & ~b & differs, ~a & ~b & ~differs, a & b]
    assert [row["count"] for row in found["outcomes"]] == [mask.sum() for mask in masks]
    rows = normscope.read(first).disagreements(second)
    assert {row["example"] for row in rows} == set(ours["example"][100:][differs])
    widest = 100 + np.argmax((theirs["loss"] - ours["loss"])[100:])
    assert rows[0]["example"] == ours["example"][widest]
    assert rows[0]["second_prediction"] == theirs["prediction"][widest]

    errors = [{"example": "xyz", "abs_rel": own} for own in ([1, 5, 2], [3, 1, 2])]
    dense = [write_tested(tmp_path / f"dense{n}", own) for n, own in enumerate(errors)]
    rows = normscope.read(dense[0]).disagreements(dense[1])
    assert [(r["example"], r["outcome"]) for r in rows] == [
        ("x", "the first better"),
        ("y", "the second better"),
    ]

    # As after training on less data, which changes the fingerprint but not the test.
    backwards = {name: own[::-1] for name, own in theirs.items()}
    less = write_tested(tmp_path / "c", backwards, fingerprint="g")
    count = (ours["prediction"] != theirs["prediction"]).sum()
    assert len(normscope.read(first).disagreements(less)) == count
    other = write_tested(tmp_path / "d", ours | {"target": ours["prediction"]}, fingerprint="g")
    with pytest.raises(UserError, match=r"fingerprints in run\.json are f and g"):
        normscope.read(first).disagreements(other)


def test_the_command_writes_tables_and_figures_and_replaces_none(tmp_path, capsys):
    columns = classified(0)
    run = str(write_tested(tmp_path / "runs" / "a", columns))
    files = [tmp_path / f"errors.{kind}" for kind in ("csv", "md", "tex", "svg")]
    arguments = [run, "--table=confusions", *(f"-o{path}" for path in files)]
    assert main(arguments) == 0
    assert f"{(columns['accuracy'] == 0).sum()} wrong" in capsys.readouterr().out
    rows = list(csv.DictReader(files[0].read_text("utf-8-sig").splitlines()))
    assert sum(int(row["count"]) for row in rows) == (columns["accuracy"] == 0).sum()
    assert f"'{HOSTILE}" in {row["target"] for row in rows}
    assert f"| cat | dog | {rows[0]['count']} |" in files[1].read_text()
    assert f"cat & dog & ${rows[0]['count']}$" in files[2].read_text()
    assert f">{rows[0]['count']}</text>" in files[3].read_text()

    running = write_run(tmp_path / "runs" / "b", healthy(), status="interrupted")
    refusals = {
        "add --overwrite": arguments,
        "Did you mean classes": [run, "--table=class"],
        "holds 2 runs": [str(tmp_path / "runs")],
        "its status is interrupted": [str(running)],
        "figure of one run": [run, run, f"-o{tmp_path}/two.pdf"],
    }
    for message, refused in refusals.items():
        with pytest.raises(UserError, match=message):
            main(refused)


def test_released_runs_show_what_their_files_allow(tmp_path, capsys):
    for name, score in (("muon", "accuracy"), ("arrays", "mae"), ("dense", "angle_degrees")):
        (found,) = printed(capsys, RELEASED / name)
        tested = RunDirectory(RELEASED / name).state()["metrics"][f"test/{score}"]
        assert (found["score"], found["mean"]) == (score, pytest.approx(tested, rel=1e-5))
        assert "has no " in found["notes"][0]
    (found,) = printed(capsys, RELEASED / "vqa")
    assert found["answers"] == [{"prediction": "green", "count": 8, "share": 1}]
    assert "normscope evaluate RUN --predictions DIR" in found["notes"][0]

    other = shutil.copytree(RELEASED / "vqa", tmp_path / "other")
    file = other / "predictions" / "test.json"
    file.write_text(file.read_text().replace("green", "red", 1))
    (row,) = normscope.read(RELEASED / "vqa").disagreements(other)
    assert (row["example"], row["second_prediction"]) == ("0", "red")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"example,loss\n'=a,0.5\n'b',1e-05\n", None),
        ("My run\r\nexample;loss;\r\n'=a;0,5;\r\n;;\r\n'b';1E-05;".encode("utf-16"), None),
        (b"loss,example\n0.5,a\n0.2", "line 3: example is empty"),
        (b"example,loss\na,0.5\na,1\n", "the example 'a' in several rows"),
        (b"example,loss\na,0.5\nb,#NUM!\n", "line 3: loss is '#NUM!'"),
        (b"example;loss\na;1,234\n", "line 2: loss is '1,234'"),
        (b"example,loss\n", "has no rows"),
        (b"", "needs a header"),
    ],
)
def test_a_file_that_was_saved_again_is_read_right_or_refused(tmp_path, content, message):
    run = RunDirectory(write_tested(tmp_path / "a", {"example": []}))
    (run.path / "predictions" / "examples.csv").write_bytes(content)
    if message:
        with pytest.raises(UserError, match=message):
            read_predictions(run).numbers("loss")
    else:
        predictions = read_predictions(run)
        assert predictions.names == ["=a", "'b'"]
        assert predictions.numbers("loss").tolist() == [0.5, 1e-5]
