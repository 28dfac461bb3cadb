import csv
import json
from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf

from normscope.families.vqa.losses import AnnotatorCrossEntropy, SoftScoreCrossEntropy
from normscope.families.vqa.official import normalize, vqa_accuracy
from normscope.families.vqa.questions import Question
from normscope.families.vqa.scoring import VqaScorer
from normscope.families.vqa.vocabulary import Vocabulary, split_words
from normscope.runtime.example_table import ExampleTable


@pytest.mark.parametrize(("matches", "score"), [(0, 0), (1, 0.3), (2, 0.6), (3, 0.9), (4, 1)])
def test_official_accuracy_and_soft_scores_by_number_of_matches(matches, score):
    assert vqa_accuracy("red", ["red"] * matches + ["x"] * (10 - matches)) == pytest.approx(score)
    logits = tf.Variable([[0.0, 0.0, 0.0]])
    with tf.GradientTape() as tape:
        batch = {"answers": tf.constant([[1] * matches + [0] * (10 - matches)])}
        (term,) = SoftScoreCrossEntropy()(batch, {"logits": logits}, True).values()
    np.testing.assert_allclose(term, (3 * np.log(2), 1), rtol=1e-6)
    np.testing.assert_allclose(0.5 - tape.gradient(term.total, logits), [[0, score, 0]], atol=1e-6)


def test_a_single_answer_has_a_soft_score_of_one():
    batch, outputs = {"answers": tf.constant([[1]])}, {"logits": tf.constant([[-30.0, 30, -30]])}
    assert SoftScoreCrossEntropy()(batch, outputs, True)["soft_scores"].total < 1e-6


def test_under_soft_scores_an_answers_probability_is_its_sigmoid():
    data = SimpleNamespace(example_names=lambda split, indices: ["a", "b"])
    scorer = VqaScorer(
        [Question("a", "?", ("no",))] * 2, Vocabulary([], ["<padding>", "yes", "no"])
    )
    table = ExampleTable(data, "test", [scorer, SoftScoreCrossEntropy().scorer()], None)
    outputs = {"logits": np.log([[99, 1 / 9, 1 / 4], [1, 3, 2]])}
    scorer.update(np.arange(2), {}, outputs)
    table.add_examples(np.arange(2), {}, outputs)
    rows = csv.DictReader(table.files()["examples.csv"].splitlines())
    found = [(row["prediction"], row["probability"]) for row in rows]
    assert found == [("no", "0.2"), ("yes", "0.75")]


def test_label_smoothing_acts_in_training_only():
    target = np.float32([[0.05, 0.9, 0.05]])
    loss, inputs = AnnotatorCrossEntropy(label_smoothing=0.1), {"answers": tf.constant([[1, 0]])}
    totals = [loss(inputs, {"logits": np.log(target)}, t)["cross_entropy"].total for t in (1, 0)]
    np.testing.assert_allclose(totals, [0, -np.log(0.9)], atol=1e-6)


@pytest.mark.parametrize(
    ("answer", "normal"),
    [
        ("The Two Dogs.", "2 dogs"),
        ("none", "0"),
        ("1,000", "1000"),
        ("1,000 t-shirts", "1000 tshirts"),
        ("t-shirt", "t shirt"),
        ("t-shirt - red", "tshirt red"),
        ("red,blue", "red blue"),
        ("2.5 a.m.", "2.5 am"),
        ("3:30", "3:30"),
        ("dont", "don't"),
        ("couldnt've couldn'tve couldntve", "couldn't've couldn't've couldntve"),
        ("somebody'd", "somebodyd"),
        ("im", "im"),
        ("." * 33, "."),
    ],
)
def test_answers_are_normalised_as_by_the_official_tool(answer, normal):
    assert normalize(answer) == normal


def test_nothing_is_normalised_when_the_humans_agree():
    assert vqa_accuracy("Two", ["2"] * 10) == 0
    assert vqa_accuracy(" 2\n", ["2"] * 10) == 1
    assert vqa_accuracy("Two", ["2"] * 9 + ["3"]) == 1


def test_the_scorer_breaks_accuracy_down_and_writes_the_server_s_format():
    questions = [
        Question("a", "?", ("yes",) * 2 + ("no",) * 8, 11, "yes/no", "is the"),
        Question("a", "?", ("no",) * 10, 12, "yes/no", "is it"),
        Question("a", "?", ("teal",) * 10, 13, "other", "is the"),
    ]
    scorer = VqaScorer(questions, Vocabulary([], ["<padding>", "yes", "no"]))
    logits = np.array([[9, 2, 1], [0, 1, 2], [0, 1, 2]])
    scorer.update(np.arange(3), {}, {"logits": logits})
    scorer.add_rows(np.arange(3), {}, {"logits": logits})
    columns = scorer.example_columns()
    shares = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
    assert columns["probability"] == pytest.approx(shares[[0, 1, 2], [1, 2, 2]])
    assert columns["accuracy"] == [0.6, 1, 0]
    assert (columns["target"], columns["prediction"]) == (["no", "no", "teal"], ["yes", "no", "no"])
    assert columns["question_type"] == ["is the", "is it", "is the"]
    assert (columns["answer_type"], columns["group"]) == (["yes/no", "yes/no", "other"], ["a"] * 3)
    assert scorer.metrics() == pytest.approx(
        {
            "accuracy": 1.6 / 3,
            "match3": (2 / 3 + 1) / 3,
            "unanswerable": 1 / 3,
            "accuracy/answer_type/yes_no": 0.8,
            "accuracy/answer_type/other": 0,
            "accuracy/question_type/is_the": 0.3,
            "accuracy/question_type/is_it": 1,
        }
    )
    assert json.loads(scorer.files()["test.json"]) == [
        {"question_id": 11, "answer": "yes"},
        {"question_id": 12, "answer": "no"},
        {"question_id": 13, "answer": "no"},
    ]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("What's on the  night_stand?", ["what", "s", "on", "the", "night", "stand"]),
        ("Cafe\u0301\u00a0ou THÉ ?", ["café", "ou", "thé"]),
        ("几只猫", ["几", "只", "猫"]),
        ("यह क्या है?", ["यह", "क्या", "है"]),
    ],
)
def test_questions_split_in_any_script(text, words):
    assert split_words(text) == words
