"""A warm start matches classes, words and columns by name.

The independent answer is the source model itself: for what both know, the new one must give the
same values from its own encoding of the same raw input.
"""

import shutil

import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import harness
from normscope.runs.checkpoints import write_checkpoint
from normscope.runs.directory import RunDirectory
from normscope.runs.progress import Progress
from normscope.runtime.arrays import read_arrays
from normscope.runtime.devices import Devices, as_tensors
from normscope.runtime.network import Network
from normscope.runtime.restoring import describe_data, example_batch
from normscope.training import setup
from normscope.training.vocabularies import vocabulary_checksums
from normscope.training.warm_start import warm_start

RANDOM = np.random.default_rng(0)
FACTORY = ("model=keras", f"model.factory={__name__}.wide_and_deep")
ALL_TRAIN = ("data.validation_fraction=0", "data.test_fraction=0")


def wide_and_deep(input_shape, num_outputs):
    """With three columns and three classes, every axis of every variable has one size."""
    layers, inputs = keras.layers, keras.Input(input_shape)
    x = layers.BatchNormalization(name="norm")(inputs)
    deep = layers.Dense(num_outputs, name="deep")(layers.Dense(3, "tanh", name="hidden")(x))
    return keras.Model(inputs, deep + layers.Dense(num_outputs, name="wide")(x))


class Cosine(keras.Model):
    """Its head is never called, its input is scaled from copies of variables, and it is traced."""

    def __init__(self, num_outputs):
        super().__init__()
        self.norm, self.hidden = keras.layers.Normalization(), keras.layers.Dense(3, "tanh")
        self.head = keras.layers.Dense(num_outputs, use_bias=False, name="head")
        for layer in (self.norm, self.hidden, self.head):
            layer.build((None, 3))

    @tf.function(autograph=False)
    def cosines(self, hidden):
        return tf.nn.l2_normalize(hidden, 1) @ tf.nn.l2_normalize(self.head.kernel, 0)

    def call(self, x):
        return self.cosines(self.hidden(self.norm(x)))


def with_prototypes(input_shape, num_outputs):
    class Distances(keras.Layer):
        def build(self, shape):
            self.prototypes = self.add_weight((num_outputs, shape[-1]), name="prototypes")

        def call(self, x):
            return -tf.reduce_sum((x[:, None] - self.prototypes) ** 2, axis=-1)

    return keras.Sequential([keras.layers.Dense(4, name="hidden"), Distances(name="head")])


class Started:
    """What a job does before its first step, without the cost of a step."""

    def __init__(self, *overrides):
        self.config = harness.compose(*overrides, *ALL_TRAIN)
        devices = Devices(self.config.hardware)
        self.data, _ = setup.open_data(self.config, None, devices)
        self.example = example_batch(self.data)
        self.network = Network(self.config, self.data.sizes(), self.example, devices)
        self.fresh = read_arrays(self.network.weights)
        if self.config.init.checkpoint:
            _, self.report, self.notes = warm_start(self.network, self.data)
        self.weights = read_arrays(self.network.weights)

    def stored_in(self, folder):
        """As a run with random weights. Returns the override that starts from it."""
        for weight in self.network.weights.values():
            weight.assign(RANDOM.uniform(0.2, 1, weight.shape))
        self.weights = read_arrays(self.network.weights)
        with RunDirectory.create(folder, self.config.model_dump(), numbered=False) as run:
            run.write_data(describe_data(self.data.sizes(), self.data.assets(), self.example))
            arrays = {f"model/{name}": array for name, array in self.weights.items()}
            arrays |= vocabulary_checksums(self.config, self.data)
            write_checkpoint(run.checkpoints, arrays, Progress())
        return f"init.checkpoint={folder}"

    def first_prediction(self):
        self.network.finish_loading()
        batch = as_tensors(self.data.splits["train"].load(np.array([0]), None))
        return self.network(batch, training=False)["prediction"].numpy()[0]


def table(path, **columns):
    rows = zip(*([name, *values] for name, values in columns.items()), strict=True)
    path.write_text("\n".join(",".join(map(str, row)) for row in rows))
    return f"data.root={path}"


def numbers(first):
    """All tables start with one row, but have other means and deviations."""
    return [first, *RANDOM.normal(RANDOM.normal(), RANDOM.uniform(1, 2), 11).round(3)]


def test_classes_and_columns_are_told_from_each_other_and_from_hidden_units(tmp_path):
    old = {"a": numbers(1), "b": numbers(2), "c": numbers(3), "target": ["cat", "dog", "fox"] * 4}
    new = {"c": numbers(3), "a": numbers(1), "b": numbers(2), "target": ["cat", "dog", "bear"] * 4}
    source = Started(*FACTORY, "data=table", table(tmp_path / "old.csv", **old))
    init = source.stored_in(tmp_path / "run")
    mine = (*FACTORY, "data=table", table(tmp_path / "new.csv", **new))
    warm = Started(*mine, init)
    np.testing.assert_allclose(warm.first_prediction()[1:], source.first_prediction()[:2], 1e-5)
    for name in ("deep/kernel", "deep/bias", "wide/kernel"):
        np.testing.assert_equal(warm.weights[name][..., 0], warm.fresh[name][..., 0])
    assert "Of 3 classes, 2 are matched by name" in warm.notes[0]
    assert warm.notes[0].endswith("Left fresh: bear.")

    alone = shutil.copy(next((tmp_path / "run" / "checkpoints").iterdir()), tmp_path / "alone")
    assert Started(*mine, f"init.checkpoint={alone}").report.loaded == ["hidden/bias"]
    same = Started(
        *FACTORY, "data=table", f"data.root={tmp_path}/old.csv", f"init.checkpoint={alone}"
    )
    np.testing.assert_equal(same.weights, source.weights)


@pytest.mark.parametrize("factory", ["Cosine", "with_prototypes"])
def test_a_head_is_found_however_it_is_applied(factory, tmp_path):
    common = ("model=keras", f"model.factory={__name__}.{factory}", "data=table")
    old = {"a": numbers(1), "b": numbers(2), "c": numbers(3), "target": ["cat", "dog", "fox"] * 4}
    new = {"c": numbers(3), "a": numbers(1), "b": numbers(2), "target": ["cat", "dog", "bear"] * 4}
    source = Started(*common, table(tmp_path / "old.csv", **old))
    warm = Started(*common, table(tmp_path / "new.csv", **new), source.stored_in(tmp_path / "run"))
    assert not warm.report.fresh
    np.testing.assert_allclose(warm.first_prediction()[1:], source.first_prediction()[:2], 1e-5)


def test_amounts_and_categories_keep_their_meaning_when_there_are_more_of_them(tmp_path):
    common = (*FACTORY, "data=table", "data.columns.town.embedding=3")
    old = {"town": ["m", "n", "o"] * 4, "kind": ["x", "y"] * 6, "y": numbers(0.5)}
    new = {"kind": ["x", "w", "y"] * 4, "town": ["m", "a", "b", "o"] * 3, "y": numbers(0.5)}
    source = Started(*common, table(tmp_path / "old.csv", **old), "data.target=y")
    init = source.stored_in(tmp_path / "run")
    root = table(tmp_path / "new.csv", **new, z=numbers(0.1))
    warm = Started(*common, root, "data.target=[z,y]", init)
    # A new input of 0 adds nothing, since a fresh batch norm leaves it at 0.
    found, wanted = (each.first_prediction() for each in (warm, source))
    np.testing.assert_allclose(found[1], wanted[0], 1e-5)


def pictures(folder, names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(RANDOM.integers(256, size=(8, 8, 3), dtype="u1")).save(folder / name)


@pytest.mark.parametrize("is_declared", [True, False])
def test_the_classes_of_an_image_folder_are_matched(is_declared, tmp_path, monkeypatch):
    if not is_declared:  # As for a data source of the user's, with only a list in its assets.
        monkeypatch.setattr("normscope.training.vocabularies.vocabulary_module", lambda _: None)
    pictures(
        tmp_path,
        ["old/cat/0.png", "old/dog/0.png", *(f"new/{n}/0.png" for n in ("ant", "bee", "cat"))],
    )
    common = ("model=keras", "data=image_folder", "data.image_size=8")
    source = Started(*common, f"data.root={tmp_path}/old")
    warm = Started(*common, f"data.root={tmp_path}/new", source.stored_in(tmp_path / "run"))
    wanted = source.weights | {name: warm.fresh[name] for name in ("head/kernel", "head/bias")}
    for name in ("head/kernel", "head/bias"):
        wanted[name][..., 2] = source.weights[name][..., 0]
    np.testing.assert_equal(warm.weights, wanted)


@pytest.mark.parametrize(("model", "head"), [("vqa_recurrent", None), ("vqa_attention", "words")])
def test_the_words_of_questions_and_answers_are_matched(model, head, tmp_path):
    pictures(tmp_path, ["0.png"])
    common = (
        f"model={model}",
        "data=vqa_table",
        "data.image_size=8",
        f"head={head or 'null'}",
    )
    common += ("model.backbone.widths=[4]", "data.max_question_length=2")
    old = {"question": ["what shape", "what size"], "answer": ["round", "small"]}
    new = {"question": ["which size", "size now"], "answer": ["big", "round"]}
    source = Started(*common, table(tmp_path / "old.csv", image=["0.png"] * 2, **old))
    init = source.stored_in(tmp_path / "run")
    warm = Started(*common, table(tmp_path / "new.csv", image=["0.png"] * 2, **new), init)

    def matched(name, axis, *path):
        here, there = (each.data.assets()[path[0]][path[1]] for each in (warm, source))
        slices = [
            source.weights[name].take(there.index(word), axis)
            if word in there
            else warm.fresh[name].take(place, axis)
            for place, word in enumerate(here)
        ]
        return {name: np.stack(slices, axis)}

    wanted = source.weights | matched("embedding/table", 0, "vocabulary", "words")
    names = ["head/kernel", "head/bias"]
    if head:
        wanted |= matched("head/decoder/embedding/table", 0, "answer_words", "words")
        names = [name for name in wanted if name.startswith("head/decoder/logits/")]
    for name in names:
        wanted |= matched(
            name, -1, *(("answer_words", "words") if head else ("vocabulary", "answers"))
        )
    np.testing.assert_equal(warm.weights, wanted)
