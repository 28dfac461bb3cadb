"""Answers written word by word, and a table's further columns, on a generated table."""

import json
import shutil

import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from scipy.special import expit

import harness
import normscope
from harness import Run
from normscope import UserError
from normscope.config.components import build
from normscope.families.vqa.answer_words import AnswerWords
from normscope.families.vqa.losses import SequenceLoss, VariationalSequenceLoss
from normscope.families.vqa.questions import Question
from normscope.families.vqa.scoring import accuracy
from normscope.layers.lstm import LstmCell
from normscope.measuring.context import Context, within

SIDES, ORGANS = ("left", "right"), ("lung", "kidney", "eye")
UNSEEN = ("right", "eye")
SMALL = ("model=vqa_attention", "data=vqa_table", "data.image_size=8", "model.backbone.widths=[4]")
RANDOM = np.random.default_rng(0)
BATCH = {
    "regions": RANDOM.normal(size=(2, 3, 8)).astype(np.float32),
    "question": np.int32([[3, 4, 5], [7, 2, 0]]),
    "answer_words": np.int32([[2, 3, 1], [4, 1, 0]]),
}


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    """The question names a side and a column the organ. One of their pairs is only tested."""
    folder, rows = tmp_path_factory.mktemp("table"), ["image,question,answer,split,Organ,age"]
    for number in range(6):
        Image.fromarray(RANDOM.integers(256, size=(8, 8, 3), dtype="u1")).save(
            folder / f"{number}.png"
        )
    for number in range(300):
        side, organ, image = SIDES[number % 2], ORGANS[number // 2 % 3], RANDOM.integers(2)
        split = 2 if (side, organ) == UNSEEN else [0, 0, 0, 1, 2][number // 6 % 5]
        name = ("train", "val", "test")[split]
        rows.append(
            f"{2 * split + image}.png,what is {side}?,{side} {organ},{name},{organ},{number % 7}"
        )
    (folder / "questions.csv").write_text("\n".join(rows))
    return folder / "questions.csv"


@pytest.fixture(scope="module")
def run(table, tmp_path_factory):
    return harness.train(
        tmp_path_factory.mktemp("run"),
        *(*SMALL, f"data.root={table}", "head=words_variational", "loss.warmup_steps=0"),
        *(
            "data.columns.organ.embedding=4",
            "data.columns.age=number",
            "optimizer.learning_rate=0.01",
        ),
        *("trainer.steps=120", "trainer.checkpoint_every=100", "trainer.log_every=1"),
        *("schedule=constant", "trainer.batch_size=30", "logger.samples=1"),
    )


@pytest.mark.full
def test_it_learns_from_a_column_and_logs_its_latent(run):
    metrics = run.state["metrics"]
    assert metrics["eval/accuracy"] == 1  # A third without the column.
    assert metrics["test/unanswerable"] == 0  # Half of the answers were never seen whole.
    assert 0 < run.curve("losses/latent/kl")[120] < 100
    assert 1 <= run.curve("losses/latent/active_dimensions")[120] <= 16
    assert {"norms/head/output", "norms/columns", "losses/kl"} <= run.tags
    harness.assert_examples_add_up(run, loss_tolerance=0.01)  # The free nats are a batch's.
    with Image.open(run.path / "samples" / "test-0.png") as picture:
        assert picture.width == 4 * 192  # The image, its attention, and that of two words.


@pytest.mark.full
def test_it_resumes_exactly(run, tmp_path):
    killed = Run(shutil.copytree(run.path, tmp_path / "killed"))
    killed.rewind_to(100)
    harness.assert_identical(harness.resume(killed), run)


@pytest.mark.full
def test_predict_and_export_write_the_test_pass_s_answers(run, table, tmp_path):
    model, lines = normscope.load(run.path), table.read_text().splitlines()
    tested = json.loads((run.path / "predictions" / "test.json").read_text())[:4]
    rows = [lines[1 + row["question_id"]] for row in tested]
    (table.parent / "new.csv").write_text("\n".join([lines[0], *rows]))
    found = model.predict(table.parent / "new.csv", output=tmp_path / "out")
    assert [p.fields["answer"] for p in found] == [row["answer"] for row in tested]
    assert run.examples["prediction"][:4] == [p.fields["answer"] for p in found]
    shares = [p.values["probabilities"][0] for p in found]
    assert harness.numbers(run.examples["probability"][:4]) == pytest.approx(shares, rel=1e-4)
    assert all(0 <= p.fields["agreement"] <= 1 for p in found)
    images, questions, _, _, organs, ages = zip(*(row.split(",") for row in rows), strict=True)
    served = harness.exported(model, tmp_path)(
        image=np.array([Image.open(table.parent / name) for name in images]),
        question=tf.constant(questions),
        organ=tf.constant(organs),
        age=tf.constant(np.array(ages, np.float32)),
    )
    assert [a.decode() for a in served["answers"].numpy()[:, 0]] == [r["answer"] for r in tested]
    wanted = [p.fields["probability"] for p in found]
    np.testing.assert_allclose(served["probabilities"][:, 0], wanted, atol=1e-5)
    with pytest.raises(UserError, match="a table with image, question, organ, age"):
        model.predict(table.parent / "0.png", question="what is left?")


def model_with(*overrides, model="vqa_attention", head="words"):
    config = harness.compose(f"model={model}", f"head={head}", "model.hidden_dim=8", *overrides)
    keras.utils.set_random_seed(0)
    layer = build("model", config.model, vocab_size=9, num_answers=5, answer_shape=[6, 3])

    def call(batch, training=False):
        with within(Context(tf.constant(1), training, 0, tf.range(2), lambda: None)):
            return layer(tf.nest.map_structure(tf.constant, batch), training=training)

    return call


def variational_outputs(*overrides):
    call = model_with("model.dropout=0", *overrides, head="words_variational")
    return {key: value.numpy() for key, value in call(BATCH, training=True).items()}


@pytest.fixture(scope="module")
def default_outputs():
    outputs = variational_outputs()
    np.testing.assert_equal(variational_outputs(), outputs)  # Chance alone changes nothing.
    return outputs


@pytest.mark.full
@pytest.mark.parametrize("head", ["words", "words_markup"])
@pytest.mark.parametrize("model", [m for m in harness.config_options("model") if "vqa" in m])
def test_padding_and_later_words_change_nothing(model, head):
    call = model_with(model=model, head=head)
    plain = call(BATCH)
    padded = {
        "regions": np.pad(BATCH["regions"], [(0, 0), (0, 2), (0, 0)]),
        "question": np.pad(BATCH["question"], [(0, 0), (0, 2)]),
        "answer_words": np.int32([[2, 5, 1], [4, 5, 1]]),
    }
    other = call(padded)
    np.testing.assert_allclose(other["word_logits"][:, :2], plain["word_logits"][:, :2], atol=1e-5)
    assert not np.allclose(other["word_logits"][:, 2], plain["word_logits"][:, 2])
    np.testing.assert_array_equal(other["words"], plain["words"])


@pytest.mark.full
@pytest.mark.parametrize(
    "setting",
    [
        *("variant=markup", "hidden_dim=7", "embedding_dim=7", "memory_dim=7", "num_heads=2"),
        *("initial_attention=true", "peepholes=true", "teacher_forcing=false", "dropout=0.5"),
        *("latent_dim=3", "flow=false", "memory_dropout=0.5"),
    ],
)
def test_every_key_of_the_head_changes_its_outputs(setting, default_outputs):
    changed = variational_outputs(f"model.head.{setting}")
    assert any(not np.array_equal(value, changed[key]) for key, value in default_outputs.items())


def test_agreement_is_a_share_of_the_draws():
    shares = model_with("model.head.draws=7", head="words_variational")(BATCH)["agreement"]
    assert shares.numpy().min() < 1
    np.testing.assert_allclose(7 * shares, np.rint(7 * shares), atol=1e-5)


def test_the_divergence_term_has_free_nats_a_weight_and_a_warm_up():
    loss = VariationalSequenceLoss(free_nats=1.0, weight=2.0, warmup_steps=4)
    outputs = {"word_logits": tf.zeros([2, 3, 6]), "divergences": tf.constant([[0.2, 3], [0.4, 5]])}
    with within(Context(tf.constant(1), True, 0, tf.range(2), lambda: None)):
        terms = {k: float(t.total / t.count) for k, t in loss(BATCH, outputs, True).items()}
    assert terms == pytest.approx({"words": np.log(6), "kl": 0.5 * (1 + 4) * (1 / 3 + 1 / 2) / 2})


def test_label_smoothing_is_keras_own_and_only_for_training():
    logits, words = np.float32(RANDOM.normal(size=(2, 3, 6))), BATCH["answer_words"]
    for training in (True, False):
        term = SequenceLoss(label_smoothing=0.2)(BATCH, {"word_logits": logits}, training)["words"]
        costs = keras.losses.categorical_crossentropy(
            np.eye(6)[words], logits, True, 0.2 * training
        )
        wanted = np.average(costs, axis=1, weights=words != 0).sum()
        assert float(term.total) == pytest.approx(wanted, rel=1e-5)


def test_peepholes_see_the_old_cell_and_for_the_output_the_new():
    layer, (x, cell, output) = LstmCell(3, peepholes=True), RANDOM.normal(size=(3, 2, 3))
    found = layer.step(*map(np.float32, (x, cell, output)))
    gates = np.hstack([x, output]) @ layer.gates.kernel.numpy()
    (i, j, f, o), (w_i, w_f, w_o) = np.split(gates, 4, 1), map(np.array, layer.peepholes)
    new = expit(f + 1 + w_f * cell) * cell + expit(i + w_i * cell) * np.tanh(j)
    np.testing.assert_allclose(found, [new, expit(o + w_o * new) * np.tanh(new)], atol=1e-5)
    job = harness.job("model=vqa_attention", "model.lstm_peepholes=true")
    assert "lstm/w_o_diag" in job.network.trainable


def test_a_set_is_written_in_one_order_and_matched_in_any(caplog):
    questions = [Question("", "", (a,)) for a in ("lamp, bed", "Table", "a, b, c, d")]
    words = AnswerWords.count(questions, 3, ", ")
    assert "1 training answers are cut to data.max_answer_words=3" in caplog.text
    assert words.text(words.ids("table, bed")) == "bed, table"
    assert words.can_write("table, bed")
    assert not words.can_write("sofa")
    assert accuracy("bed, table", ["table, bed"], ", ") == 1
    assert accuracy("left right", ["right left"]) == 0


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("data.columns.answer=category", "what the model is to find"),
        ("data.columns.orgn=category", "Did you mean organ"),
        ("data.columns.organ=number", "column organ: should hold numbers, but line 2 has 'lung'"),
        ("head=words loss=vqa_cross_entropy", "takes logits"),
        ("head=words_markup model.head.initial_attention=true", "variant=legacy only"),
    ],
)
def test_mistakes_get_one_message(overrides, message, table):
    with pytest.raises(UserError, match=message):
        harness.job(*SMALL, f"data.root={table}", *overrides.split())


@pytest.mark.parametrize(("plain", "is_exact"), [("false", False), ("true", True)])
def test_plain_columns_keep_each_spelling_apart(table, plain, is_exact):
    settings = (f"data.root={table}", "data.columns.organ=category", f"data.plain_columns={plain}")
    (column,) = harness.data_for(*SMALL, *settings).assets()["columns"]
    assert column["notation"]["exact"] == is_exact


@pytest.mark.parametrize("recipe", ["daquar", "vqa_rad", "published_recurrent"])
def test_a_recipe_takes_a_head_in_place_of_its_classifier_and_loss(recipe):
    def composed(head):
        arguments = [f"experiment={recipe}", f"head={head}"]
        return harness.Composer().compose(arguments, with_inputs=False).config

    plain, written = composed("null"), composed("words")
    assert written.loss["_target_"].endswith(".SequenceLoss")
    assert written.model["hidden_dim"] == plain.model["hidden_dim"]
    assert "head" in written.model.keys() - plain.model.keys()
