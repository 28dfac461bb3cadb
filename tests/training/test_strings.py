"""All that a run does works with strings, and it keeps the vocabularies that it trained with."""

import csv
import json
import shutil

import numpy as np
import pytest
import tensorflow as tf
from safetensors.numpy import load_file

import harness
import normscope
import toy_texts
from harness import Run, assert_identical
from normscope.commands import diagnose
from normscope.data.batches import TrainingBatches
from normscope.errors import UserError
from normscope.runs.directory import RunDirectory
from normscope.runs.faults import read_failed_step
from toy_texts import WORDS, Reviews

# By frequency, Keras gives these the ids from 2 on, after those of padding and unknown words.
CORPUS = b"\n".join(b" ".join(WORDS[:count]) for count in range(1, 7))
LATER_CORPUS = b"plot twist bad\nplot twist\nplot bad twist plot\ngood new words come later too now"
COLUMNS = ("model._target_=toy_texts.ColumnsModel", "model.spec.takes=[input/text,city,year]")
TEXTS = ["good film", "=naïve " * 5000 + "bad", "plot, 日本語"]


def texts_model(folder, content=CORPUS):
    (folder / "corpus.txt").write_bytes(content)
    return "model=toy_texts", f"model.corpus={folder / 'corpus.txt'}"


def by_hand(run, text):
    """The embeddings, and the score."""
    weights = run.arrays("model/")
    tokens = text.replace(b"=", b"").replace(b",", b"").split()
    places = np.array([WORDS.index(token) + 1 if token in WORDS else 0 for token in tokens])
    idf = np.log(1 + 6 / (1 + np.arange(6, 0, -1)))
    bag = np.bincount(places, minlength=7) * [idf.mean(), *idf]
    embedded = weights["embedding/embeddings"][places + 1]
    x = embedded.mean(axis=0) + bag @ weights["of_bag/kernel"] + weights["of_bag/bias"]
    return embedded, (x @ weights["head/kernel"] + weights["head/bias"])[0]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """It has trained on a stream. Since then, its corpus has got other words, and more."""
    folder = tmp_path_factory.mktemp("texts")
    trained = harness.train(folder / "run", *texts_model(folder), "data.streams=true")
    texts_model(folder, LATER_CORPUS)
    return trained


@pytest.fixture(scope="module")
def model(run):
    return normscope.load(run.path)


@pytest.fixture(scope="module")
def scores(run):
    return pytest.approx([by_hand(run, text.encode())[1] for text in TEXTS], rel=1e-4)


def test_the_setup_is_checked(run):
    task = json.loads((run.path / "task.json").read_text())
    assert task["terms"]["total"]["targets"]["high"] == 1
    assert task["unknown_tokens"] == {"words": 0, "text_vectorization": 0}
    assert run.state["metrics"]["test/echoed"] == 1


def test_a_resumed_run_keeps_its_vocabularies(run, tmp_path):
    resumed = Run(shutil.copytree(run.path, tmp_path / "run"))
    resumed.rewind_to(2)
    assert_identical(harness.resume(resumed), run)


def test_a_loaded_model_keeps_them_too(run, model, scores):
    assert model({"input/text": np.array(TEXTS, "T")})["prediction/score"][:, 0].tolist() == scores
    assert model.evaluate() == pytest.approx(
        {tag: value for tag, value in run.state["metrics"].items() if tag.startswith("test/")}
    )


def test_texts_are_predicted_whole_from_lists_lines_and_arrays(model, scores, tmp_path):
    (tmp_path / "new.txt").write_text("\r\n".join(TEXTS) + "\r\n", "utf-8-sig", newline="")
    np.savez(tmp_path / "new.npz", **{"input/text": TEXTS})
    for given in (TEXTS, [str(tmp_path / "new.txt")], tmp_path / "new.npz"):
        rows = [prediction.fields for prediction in model.predict(given)]
        assert [row["prediction/score"] for row in rows] == scores
        assert [row["prediction/echo"] for row in rows] == [f"{text}!" for text in TEXTS]

    model.predict([b"caf\xe9\0", "a", "日本語"], output=tmp_path / "out")
    with (tmp_path / "out" / "predictions.csv").open(encoding="utf-8-sig") as file:
        assert [row["input/text"] for row in csv.DictReader(file)] == ["caf\\xe9\0", "a", "日本語"]
    with pytest.raises(UserError, match="give a list of texts"):
        model.predict("good film")
    with pytest.raises(UserError, match="should be a string"):
        model.predict(np.ones(2))
    with pytest.raises(UserError, match=r"embedding has shape \[2, 4\] in row 16, but \[1, 4\]"):
        model.predict(["a"] * 16 + ["a b"], end_points="layers/emb*", output=tmp_path / "ends")


def test_an_exported_model_keeps_them_too(model, scores, tmp_path):
    loaded = tf.saved_model.load(model.export(tmp_path / "saved"))
    for serve in (loaded.serve, loaded.signatures["serving_default"]):
        served = serve(input_text=tf.constant(TEXTS))
        assert served["prediction/score"].numpy()[:, 0].tolist() == scores


def test_a_warm_start_matches_tokens_by_their_text(run, tmp_path):
    source, later = run.arrays("model/"), texts_model(tmp_path, LATER_CORPUS)
    alone = shutil.copy(run.checkpoints[4], tmp_path)
    network = harness.job(*later, f"init.checkpoint={alone}").network
    tokens = [token.encode() for token in network.model.words.get_vocabulary()]
    for name, first in (("embedding/embeddings", 2), ("of_bag/kernel", 1)):
        weight = network.weights[name].numpy()
        for word in (b"good", b"bad", b"plot"):
            here, there = tokens.index(word) - 2 + first, WORDS.index(word) + first
            np.testing.assert_array_equal(weight[here], source[name][there])
        assert not np.isin(weight[tokens.index(b"twist") - 2 + first], source[name]).any()

    network = harness.job(*later, f"init.checkpoint={alone}", "init.assets=true").network
    score = network({"input/text": tf.constant(["film"])}, training=False)["prediction/score"]
    assert score.numpy().item() == pytest.approx(by_hand(run, b"film")[1], abs=1e-6)


def test_padding_stays_out_of_the_norms(run):
    """Step 3 takes the stream's third batch, with the weights of step 2."""
    table = run.arrays("model/", step=2)["embedding/embeddings"]
    texts = Reviews(32, 1).arrays["input/text"][16:24]
    norms = np.linalg.norm(table[[WORDS.index(w) + 2 for t in texts for w in t.split()]], axis=1)
    assert len(norms) < 8 * max(len(text.split()) for text in texts)
    assert run.curve("norms/embedding")[3] == pytest.approx(norms.mean())


def test_a_fault_keeps_its_strings_and_is_replayed(train, tmp_path, capsys):
    run = train(*texts_model(tmp_path), "data.streams=true", "data.spoilt=9", exit_code=3)
    kept = read_failed_step(RunDirectory(run.path)).shards[0]
    expected = Reviews(32, 1).load(np.arange(8, 16), None)
    assert kept["input/text"].tolist() == expected["input/text"].tolist()
    assert [city.decode() for city in kept["city"]] == expected["city"].tolist()
    assert "city:bytes" in load_file(next(run.path.glob("faults/*/batch.safetensors")))
    texts_model(tmp_path, LATER_CORPUS)
    capsys.readouterr()
    diagnose.main([str(run.path), "--replay"])
    assert "label/score is not finite in 1 of 8" in " ".join(capsys.readouterr().out.split())


def test_a_feature_space_keeps_its_categories_and_bins(train, tmp_path):
    run = train(*texts_model(tmp_path), *COLUMNS, "trainer.steps=1")
    batch, weights = Reviews(8, 2).arrays, run.arrays("model/")
    years = TrainingBatches(Reviews(32, 1), seed=0, batch_size=8).at(1)[0]["year"]
    unknown = json.loads((run.path / "task.json").read_text())["unknown_tokens"]
    assert unknown["space/year_preprocessor"] == np.isin(years, [2, 5]).mean() > 0
    texts_model(tmp_path, b"a bb bb eleven_long " * 3)
    model = normscope.load(run.path)
    loaded = tf.saved_model.load(model.export(tmp_path / "saved"))
    served = loaded.serve(
        input_text=batch["input/text"], city=tf.constant(batch["city"]), year=batch["year"]
    )
    loss = np.mean((served["prediction/score"] - batch["label/score"]) ** 2)
    assert loss == pytest.approx(run.state["metrics"]["test/losses/squared"], rel=1e-5)
    assert [city.decode() for city in served["prediction/echo"].numpy()] == batch["city"].tolist()

    # The head reads the years among other features, so their place in it is not known.
    network = harness.job(
        *texts_model(tmp_path, b"333 333 333 4444 4444 666666"),
        *COLUMNS,
        f"init.checkpoint={run.path}",
        "seed=1",
    ).network
    assert network.weights["head/kernel"].shape == weights["head/kernel"].shape
    assert not np.isin(network.weights["head/kernel"].numpy(), weights["head/kernel"]).any()


def test_a_model_that_is_sized_by_its_corpus_alone_is_refused_once_that_changes(run, monkeypatch):
    monkeypatch.setattr(toy_texts, "table_size", lambda layer: 12)
    with pytest.raises(UserError, match=r"words \(10 entries, in place of 6\).*embeddings has"):
        normscope.load(run.path)


def test_what_cannot_work_is_refused_before_training(tmp_path):
    with pytest.raises(UserError, match=r"no vocabulary in words\. .* call adapt\(\)"):
        harness.job("model=toy_texts")
    with pytest.raises(UserError, match=r"input/text, city, prediction/echo, words.*xla=false"):
        harness.job(*texts_model(tmp_path), "hardware.xla=true")
