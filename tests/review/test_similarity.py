import csv
import json
import shutil
from itertools import permutations

import keras
import numpy as np
import pytest
from safetensors.numpy import load_file

import harness
import normscope
import pages
from histories import HOSTILE
from normscope import UserError
from normscope.commands import similarity as command
from normscope.review import similarity as arithmetic
from toy_family import ToySplit

RANDOM = np.random.default_rng(0)


def plain_cka(x, y):
    """From the features' covariances, with no Gram matrix."""
    x, y = (np.float64(z).reshape(len(z), -1) for z in (x, y))
    x, y = x - x.mean(0), y - y.mean(0)
    return np.linalg.norm(x.T @ y) ** 2 / np.linalg.norm(x.T @ x) / np.linalg.norm(y.T @ y)


def aligned(first, second, estimator):
    """Each side has, by layer, a value for each example."""
    count = len(next(iter(first.values())))

    def passes(layers):
        return lambda: ({k: v[i][None] for k, v in layers.items()} for i in range(count))

    return arithmetic.alignments(passes(first), passes(second), count, estimator)[2:]


def test_the_estimators_equal_their_definitions():
    x = RANDOM.normal(3, 1, (7, 4))
    y = np.tanh(x @ RANDOM.normal(0, 0.2, (4, 9)))

    def hsic(a, b):
        """The U-statistic: a mean over all tuples of four different examples."""
        k, m = a @ a.T, b @ b.T
        tuples = permutations(range(7), 4)
        return np.mean([k[i, j] * (m[i, j] + m[q, r] - 2 * m[i, q]) for i, j, q, r in tuples])

    unbiased = hsic(x, y) / np.sqrt(hsic(x, x) * hsic(y, y))
    assert aligned({"x": x}, {"y": y}, "unbiased")[0] == pytest.approx(unbiased)
    assert aligned({"x": x}, {"y": y}, "plain")[0] == pytest.approx(plain_cka(x, y))


def test_unrelated_wide_layers_are_alike_only_to_the_plain_estimator():
    x, y = ({"wide": RANDOM.normal(size=(64, 4000))} for _ in range(2))
    assert aligned(x, y, "plain")[0] > 0.95
    assert abs(aligned(x, y, "unbiased")[0]) < 0.1


def test_huge_layers_are_hashed_in_several_passes_and_keep_a_dominant_feature(monkeypatch):
    monkeypatch.setattr(arithmetic, "_VALUES_PER_PASS", 1000)
    small = RANDOM.normal(size=(32, 6))
    huge = small[:, :4] @ RANDOM.normal(size=(4, 100_000))
    huge[:, 77_777] = 500 * small[:, 5]
    values, notes = aligned({"small": small, "huge": huge}, {"small": small}, "plain")
    rotated = np.linalg.qr(huge.T, mode="r").T  # The same inner products, in 32 features.
    assert values[:, 0] == pytest.approx([1, plain_cka(rotated, small)], abs=0.005)
    assert notes == ["In the first, these are hashed to 32,749 values: huge."]


def test_a_layer_without_a_value_is_named_with_the_reason():
    x = RANDOM.normal(size=(6, 3))
    layers = {"sound": x, "dead": np.full((6, 3), 0.1), "lone": np.eye(6)[:, :1]}
    layers |= {"broken": x * np.inf, "ragged": [np.ones((n, n)) for n in range(1, 7)]}
    values, notes = aligned(layers, {"sound": x}, "unbiased")
    np.testing.assert_allclose(values[:, 0], [1, *[np.nan] * 4])
    endings = ("all examples: dead.", "way: lone.", "not finite: broken.", "examples: ragged.")
    assert all(note.endswith(ending) for note, ending in zip(notes, endings, strict=True))


class TimeMajor(keras.Layer):
    def call(self, x):
        return keras.ops.transpose(x, (1, 0, 2))


def test_keras_models_are_compared_without_padding_and_whatever_their_axes():
    ids = RANDOM.integers(1, 9, (12, 5)) * (np.arange(5) < RANDOM.integers(1, 6, (12, 1)))
    embedding = keras.layers.Embedding(9, 4, mask_zero=True, name="words")
    first = keras.Sequential([keras.Input([5], dtype="int32"), embedding])
    x, last = RANDOM.normal(size=(12, 5, 3)), TimeMajor(name="turned")
    second = keras.Sequential([keras.Input([5, 3]), keras.layers.Dropout(0.5), last])
    found = normscope.similarity(first, second, ids, second_inputs=x, estimator="plain")
    words = embedding.embeddings.numpy()[ids] * (ids > 0)[..., None]
    assert found.values[found.rows.index("words")] == pytest.approx(plain_cka(words, x), abs=1e-6)
    assert "turned" in found.columns
    assert "call" not in vars(last)
    with pytest.raises(UserError, match=r"shapes \(12, 5\), \(11, 5, 3\)"):
        normscope.similarity(first, second, ids, second_inputs=x[1:])
    with pytest.raises(UserError, match=rf"{second.name} cannot take .* int64 \(1, 5\): .*5, 3"):
        normscope.similarity(first, second, ids)
    with pytest.raises(UserError, match="two Keras models and their inputs"):
        normscope.similarity(first, second)
    with pytest.raises(UserError, match="No layer of either side matches 'wrods'"):
        normscope.similarity(first, first, ids, layers=["words", "wrods"])


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    kept = ("trainer.steps=5", "trainer.checkpoint_every=2", "optimizer.ema_decay=0.5")
    return harness.train(tmp_path_factory.mktemp("runs") / "toy", *kept).path


def test_checkpoints_are_compared_on_validation_with_the_weights_that_were_scored(run):
    batch = ToySplit(21, 2).arrays

    def hidden(step, kind):
        w = load_file(run / "checkpoints" / f"step-{step:08d}.safetensors")
        x = batch["features"] @ w[f"{kind}/hidden/kernel"] + w.get(f"{kind}/hidden/bias", 0)
        return (x + w[f"{kind}/embedding/embeddings"][batch["token"]]) * batch["mask"][:, :1]

    live = normscope.load(run, checkpoint="last", weights="live")
    found = normscope.similarity(f"{run}@2", live, estimator="plain")
    expected = plain_cka(hidden(2, "ema"), hidden(5, "model"))
    assert 1 - found.diagonal["hidden"] == pytest.approx(1 - expected, rel=1e-3)
    assert (found.examples, found.split) == (21, "validation")
    assert found.first.endswith("toy at step 2, ema weights")
    with pytest.raises(UserError, match="no checkpoint of step 3"):
        command.main([f"{run}@3", str(run)])


def test_runs_with_other_splits_and_scales_see_the_same_rows(train, tmp_path):
    for name in ("one", "other"):
        rows = RANDOM.normal(5, 3, (200, 3))
        np.savetxt(tmp_path / f"{name}.csv", rows, delimiter=",", header="a,b,y", comments="")
    common = ("model=keras", "data=table", "data.target=y", "trainer.steps=1")
    first, second, other = (
        train(*common, f"data.root={tmp_path / name}.csv", f"data.validation_fraction={share}").path
        for name, share in (("one", 0.4), ("one", 0.1), ("other", 0.4))
    )
    found = normscope.similarity(first, second)
    # Each run standardises the columns a little differently. Other rows would give about 0.
    assert 0.98 < found.diagonal["input"] < 1
    assert "split differently, and the second was trained on" in found.notes[0]
    with pytest.raises(UserError, match=r"differ in data\.root \(.*one\.csv and .*other\.csv\)"):
        normscope.similarity(first, other)


@pytest.mark.full
def test_pictures_tell_whether_generated_examples_of_one_name_are_the_same(train):
    common = (*harness.brief("constant"), "trainer.steps=1")
    first, second = (train(*common, f"data.rooms_seed={seed}").path for seed in (0, 1))
    with pytest.raises(UserError, match=r"is another in each\. .* data\.rooms_seed \(0 and 1\)"):
        normscope.similarity(first, second)


@pytest.mark.full
def test_the_command_writes_the_numbers_a_figure_and_the_page(run, browser, tmp_path, capsys):
    toy = shutil.copytree(run, tmp_path / HOSTILE.replace("/", ""))
    files = {kind: tmp_path / f"map.{kind}" for kind in ("json", "csv", "svg", "html")}
    arguments = [f"{toy}@2", f"{toy}@last", "--every-layer", *(f"-o{p}" for p in files.values())]
    assert command.main(arguments) == 0
    found, printed = json.loads(files["json"].read_text()), capsys.readouterr().out
    head = found["values"][found["rows"].index("head")][found["columns"].index("head")]
    assert f"{head:.3f}" in next(line for line in printed.splitlines() if line.startswith("head"))
    assert "same for all examples: dropout" in printed
    with files["csv"].open(encoding="utf-8-sig") as file:
        cells = [row["unbiased_cka"] for row in csv.DictReader(file)]
    assert [float(c) if c else None for c in cells] == [v for row in found["values"] for v in row]
    assert "unbiased estimator" in files["svg"].read_text()
    with pages.opened(browser, files["html"].as_uri()) as page:
        assert page.evaluate("$('similarity-map').data[0].z") == found["values"]
        assert page.locator("#similarity-map .xtitle").text_content() == found["second"]
        assert page.locator("#similarity").is_visible()
    with pytest.raises(UserError, match="exists"):
        command.main(arguments)
    with pytest.raises(UserError, match=r"differ in data \(toy and easy_vqa\)"):
        command.main([str(toy), str(harness.trained("vqa_recurrent").path)])
