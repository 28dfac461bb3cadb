"""The readers, on generated files in the native layouts and on the real ones."""

import base64
import json
import re
import shutil
import zipfile

import numpy as np
import pytest
from PIL import Image

import harness
from normscope import UserError
from normscope.commands import evaluate
from normscope.config.components import build
from normscope.data import cached_rows
from normscope.families.vqa import bottom_up
from normscope.families.vqa.questions import Question, warn_of_shared_answers

SMALL = "data.image_size=16"


def load(name, root=None, *overrides):
    given = [f"data.root={root}", SMALL] if root else []
    return build(
        "data", harness.compose("model=vqa_recurrent", f"data={name}", *given, *overrides).data
    )


def everything(data, split):
    return data.splits[split].load(np.arange(len(data.splits[split])), None)


def sizes(data):
    return {name: len(split) for name, split in data.splits.items()}


def images_of(data, split):
    return {question.image for question in data.questions[split]}


@pytest.fixture
def table(tmp_path):
    """Picture n has the grey level 10 n, and two questions."""
    (tmp_path / "set" / "pictures").mkdir(parents=True)
    rows = ["image,question,answer"]
    for n in range(20):
        Image.new("L", (20 + n, 20), 10 * n).save(tmp_path / "set" / "pictures" / f"é {n}.png")
        rows += [f"pictures\\é {n}.png,Is word{n} here?,A{n}", f"./pictures/é {n}.png,Dark?,Yes"]
    (tmp_path / "set" / "questions.csv").write_text("\n".join(rows), encoding="utf-8")
    return tmp_path / "set" / "questions.csv"


def test_splits_are_carved_by_image_and_vocabularies_come_from_training_alone(table):
    data = load("vqa_table", table)
    assert sum(sizes(data).values()) == 40
    assert len({image for split in data.splits for image in images_of(data, split)}) == 20
    trained = {re.search(r"\d+", image)[0] for image in images_of(data, "train")}
    assert set(data.vocabulary.answers) == {"<padding>", "yes", *(f"a{n}" for n in trained)}
    assert {w[4:] for w in data.vocabulary.words if w.startswith("word")} == trained
    assert everything(data, "train")["answers"].min() == 1, "every training answer is learnable"
    test = everything(data, "test")
    assert test["answers"][:, 0].tolist() == [0, 1] * len(images_of(data, "test"))
    levels = [10 * int(re.search(r"\d+", q.image)[0]) for q in data.questions["test"]]
    assert test["image"][:, 0, 0, 0].tolist() == levels


def test_each_data_key_does_its_job(table):
    def with_(*overrides):
        return load("vqa_table", table, "data.plain_split=true", *overrides)

    assert sizes(with_("data.validation_fraction=0", "data.test_fraction=0.5")) == {
        "train": 20,
        "test": 20,
    }
    mixed = with_("data.validation_by=question", "data.validation_fraction=0.3")
    assert images_of(mixed, "train") & images_of(mixed, "validation")
    assert with_("data.max_words=3", "data.max_answers=2").sizes() == {
        "vocab_size": 5,
        "num_answers": 3,
    }
    batch = everything(with_("data.max_question_length=2", "data.image_size=[8,12]"), "train")
    assert (batch["question"].shape, batch["image"].shape) == ((32, 2), (32, 8, 12, 3))
    assert np.ptp(everything(with_("data.blank_images=true"), "train")["image"]) == 0


def test_a_split_column_is_followed_and_checked(table, caplog):
    lines = table.read_text(encoding="utf-8").split("\n")
    marks = ["split", *["Train"] * 35, "TEST", "test", "test", "val", "val"]
    table.write_text("\n".join(map(",".join, zip(lines, marks, strict=True))), encoding="utf-8")
    assert sizes(load("vqa_table", table)) == {"train": 34, "validation": 2, "test": 3}
    assert "1 question of train with the same image as one of test" in caplog.text
    assert sizes(load("vqa_table", table, "data.validation_by=question"))["train"] == 35
    table.write_text(table.read_text(encoding="utf-8").replace("TEST", "tset"), encoding="utf-8")
    with pytest.raises(UserError, match="line 37: split is 'tset'"):
        load("vqa_table", table)


@pytest.mark.full
def test_data_may_move_between_launches_but_not_change(table, train, tmp_path):
    model = ("model=vqa_attention", "data=vqa_table", f"data.root={table}", SMALL)
    run = train(*model, *harness.BRIEF, "trainer.steps=1", "model.backbone.frozen=true")
    whole = ["data.test_fraction=1", f"--predictions={tmp_path / 'all'}", "hardware.threads=1"]
    assert evaluate.main([str(run.path), *whole]) == 0
    answered = json.loads((tmp_path / "all" / "test.json").read_text())
    held_out = load("vqa_table", table).questions
    unseen = sorted(q.id for split in ("validation", "test") for q in held_out[split])
    assert [row["question_id"] for row in answered] == unseen
    assert run.state["metrics"]["test/unanswerable"] == 0.5
    assert len(json.loads((run.path / "predictions" / "test.json").read_text())) == len(
        held_out["test"]
    )
    moved = table.parent.rename(tmp_path / "moved") / table.name
    assert sorted(path.name for path in moved.parent.iterdir()) == ["pictures", "questions.csv"]
    harness.resume(run, "trainer.steps=2", f"data.root={moved}")
    Image.new("L", (9, 9), 1).save(moved.parent / "pictures" / "é 3.png")
    with pytest.raises(UserError, match="other data than the run trained on"):
        harness.resume(run, "trainer.steps=3")
    assert (run.state["status"], run.state["step"]) == ("finished", 2)


def test_easy_vqa_is_whole_and_augmented_by_seed():
    data = load("easy_vqa")
    assert sizes(data)["train"] + sizes(data)["validation"] == 38_575
    assert sizes(data)["test"] == 9_673
    assert not images_of(data, "train") & images_of(data, "validation")
    first, again, other = (
        data.splits["train"].load(np.arange(8), np.arange(8) + offset)["image"]
        for offset in (0, 0, 1234)
    )
    assert (first == again).all()
    assert (first != other).any()


@pytest.fixture
def vqa_v2(tmp_path):
    """Image n has n regions, each filled with the number n."""
    lines = []
    for split, ids in {"train2014": [1, 2, 3], "val2014": [4], "test2015": [5]}.items():
        questions = [{"image_id": n, "question": "What?", "question_id": 10 * n} for n in ids]
        labels = {
            "answers": [{"answer": "cat"}] * 10,
            "answer_type": "other",
            "question_type": "what",
        }
        for name, content in {
            f"v2_OpenEnded_mscoco_{split}_questions": {"questions": questions},
            f"v2_mscoco_{split}_annotations": {"annotations": [q | labels for q in questions]},
        }.items():
            (tmp_path / f"{name}.json").write_text(json.dumps(content))
        for n in ids:
            features = base64.b64encode(np.full((n, 6), n, "<f4").tobytes()).decode()
            lines.append(f"{n}\t640\t480\t{n}\tAAAA\t{features}\r\n")
    (tmp_path / "features.tsv").write_text("".join(lines))
    return tmp_path


def test_region_features_are_padded_and_read_alike_from_tsv_and_zip(vqa_v2):
    data = load("vqa_v2", vqa_v2, "data.validation_fraction=0")
    regions = everything(data, "train")["regions"]
    assert regions[..., 0].tolist() == [[1, 0, 0, 0], [2, 2, 0, 0], [3, 3, 3, 0]]
    assert images_of(data, "test") == {"4"}
    with zipfile.ZipFile(vqa_v2 / "features.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(vqa_v2 / "features.tsv", "inner/features.tsv")
    zipped = load(
        "vqa_v2", vqa_v2, "data.validation_fraction=0", f"data.features={vqa_v2}/features.zip"
    )
    np.testing.assert_array_equal(everything(zipped, "train")["regions"], regions)


def test_an_unlabelled_test_set_gets_predictions_and_no_accuracy(vqa_v2, train):
    splits = ("data.train_splits=[train2014,val2014]", "data.test_split=test2015")
    model = ("model=vqa_attention", "data=vqa_v2", f"data.root={vqa_v2}", "loss=vqa_soft_scores")
    run = train(*model, *splits, *harness.BRIEF, "trainer.steps=1", "logger=tensorboard")
    predictions = json.loads((run.path / "predictions" / "test.json").read_text())
    assert predictions == [{"question_id": 50, "answer": "cat"}]
    assert not {"test/accuracy", "test/losses/total"} & run.tags
    assert (run.examples["prediction"], run.examples["loss"]) == (["cat"], [""])
    assert not {"target", "accuracy"} & run.examples.keys()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("2\t640", "2,640", "line 2: has 5 columns"),
        ("480\t3", "480\t5", "line 3: should hold an image id and num_boxes rows of 6"),
        ("1\t640", "9\t640", "has no features for 1 of the 4 images"),
    ],
)
def test_bad_feature_files_are_refused_by_line(old, new, message, vqa_v2):
    (vqa_v2 / "features.tsv").write_text((vqa_v2 / "features.tsv").read_text().replace(old, new))
    with pytest.raises(UserError, match=message):
        load("vqa_v2", vqa_v2)


@pytest.mark.parametrize("name", ["daquar", "vqa_rad", "vqa_v2", "gqa"])
def test_the_wrong_folder_is_refused_with_what_it_should_hold(name, table):
    with pytest.raises(UserError, match=r"should hold .*, but has: pictures, questions\.csv"):
        load(name, table.parent)


def test_a_daquar_item_that_lost_a_line_is_named(tmp_path):
    (tmp_path / "qa.894.raw.train.format_triple").write_text("a ?\nimage1\nb ?\ndesk\nimage2\n")
    with pytest.raises(UserError, match=r"line 3: is 'b \?'"):
        load("daquar", tmp_path)


def constant_answer_metrics(data, answer):
    scorer, count = data.scorer("test"), len(data.splits["test"])
    logits = np.zeros((count, len(data.vocabulary.answers)))
    logits[:, data.vocabulary.answer_id(answer)] = 1
    scorer.update(np.arange(count), {}, {"logits": logits})
    return scorer.metrics()


@pytest.mark.full
def test_real_daquar(real_data, train):
    data = load("daquar", real_data / "daquar", "data.validation_fraction=0")
    assert sizes(data) == {"train": 6_795, "test": 5_673}
    assert constant_answer_metrics(data, "2")["accuracy"] == pytest.approx(0.050, abs=5e-4)
    model = ("model=vqa_recurrent", "data=daquar", f"data.root={real_data / 'daquar'}", SMALL)
    losses = train(*model, *harness.BRIEF, "trainer.steps=80", "collections=none").curve(
        "losses/total"
    )
    assert np.mean([losses[step] for step in range(70, 81)]) < losses[1] - 1


@pytest.mark.full
def test_real_vqa_rad(real_data):
    data = load("vqa_rad", real_data / "vqa_rad", "data.validation_fraction=0")
    assert sizes(data) == {"train": 1_797, "test": 451}
    assert len(data.vocabulary.answers) == 433 + 1
    metrics = constant_answer_metrics(data, "no")
    assert metrics["accuracy"] == pytest.approx(0.295, abs=5e-4)
    assert metrics["unanswerable"] == pytest.approx(115 / 451)
    assert metrics["accuracy/answer_type/closed"] == pytest.approx(metrics["accuracy"] * 451 / 272)


@pytest.mark.full
def test_the_published_vqa_rad_protocol_leaks_and_says_so(real_data, caplog):
    settings = ("vqa_rad", real_data / "vqa_rad", "data.validation_fraction=0")
    load(*settings)
    assert "2 of the 179 open test questions have the same image and answer" in caplog.text
    assert "rewordings" not in caplog.text
    assert sizes(load(*settings, "data.protocol=published")) == {"train": 3_064, "test": 451}
    assert "rewordings of 284 of the 451 test questions" in caplog.text
    assert "104 of the 179 open test questions" in caplog.text
    tuned = load(*settings[:2], "data.protocol=published", "data.validation_by=question").questions
    held_out = {question.row for question in tuned["validation"]}
    assert len(held_out) == len(tuned["validation"]), "no rewording is scored"
    assert 0.4 < len(held_out & {question.row for question in tuned["train"]}) / len(held_out) < 0.7


def test_only_an_open_answer_on_the_same_image_counts_as_given_away(caplog):
    def questions(*pairs):
        return [Question(image=i, text=f"About {i}?", answers=(a,), id=0) for i, a in pairs]

    train = questions(("a", "Liver"), ("a", "yes"), ("b", "lung"))
    warn_of_shared_answers(train, questions(("a", "yes"), ("a", "lung"), ("c", "liver")))
    assert not caplog.text
    warn_of_shared_answers(train, questions(("a", "yes"), ("a", "lung"), ("a", "liver")))
    assert "1 of the 2 open test questions" in caplog.text


@pytest.mark.full
def test_real_vqa_v2_images_and_features(real_data):
    photos = load("vqa_v2", real_data / "vqa_v2")
    assert sum(sizes(photos).values()) == 77
    assert everything(photos, "train")["answers"].shape[1] == 10
    features = load("vqa_v2", real_data / "vqa_v2" / "bottom_up")
    assert sum(sizes(features).values()) == 6
    with zipfile.ZipFile(real_data / "vqa_v2" / "bottom_up" / "trainval_36.zip") as archive:
        (name,) = [name for name in archive.namelist() if name.endswith(".tsv")]
        rows = {
            line.split()[0].decode(): line.split()[5] for line in archive.read(name).splitlines()
        }
    stored = np.frombuffer(base64.b64decode(rows[features.questions["test"][0].image]), "f4")
    np.testing.assert_array_equal(
        everything(features, "test")["regions"][0], stored.reshape(36, 2048)
    )


@pytest.mark.full
def test_real_gqa_in_its_sample_and_official_layouts(real_data, tmp_path):
    assert sizes(load("gqa", real_data / "gqa")) == {"train": 1, "test": 1}
    (tmp_path / "images").symlink_to(real_data / "gqa" / "images")
    shutil.copy(real_data / "gqa" / "questions1.json", tmp_path / "train_balanced_questions.json")
    shutil.copy(real_data / "gqa" / "questions0.json", tmp_path / "val_balanced_questions.json")
    (question,) = load("gqa", tmp_path, "data.test_split=val_balanced").questions["test"]
    assert (question.id, question.answers) == ("202218649", ("picture",))


def test_a_second_launch_parses_and_counts_nothing_until_a_file_changes(vqa_v2, monkeypatch):
    first = load("vqa_v2", vqa_v2)
    expected = everything(first, "train")
    with monkeypatch.context() as patched:
        for name in (
            "datasets.vqa_v2.read_json",
            "vocabulary.split_words",
            "source._questions_digest",
        ):
            patched.setattr(f"normscope.families.vqa.{name}", None)
        second = load("vqa_v2", vqa_v2)
        np.testing.assert_equal(everything(second, "train"), expected)
    assert (second.questions, second.fingerprint) == (first.questions, first.fingerprint)
    (path,) = vqa_v2.rglob("v2_mscoco_train2014_annotations.json")
    path.write_text(path.read_text().replace("cat", "dog"))
    assert "dog" in load("vqa_v2", vqa_v2).vocabulary.answers


def test_an_interrupted_conversion_of_features_goes_on(vqa_v2, monkeypatch, tmp_path):
    monkeypatch.setenv("NORMSCOPE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(cached_rows, "SECONDS_BETWEEN_RECORDS", 0)
    parse, parsed = bottom_up._parse, []

    def stopping_once(cells, *rest):
        parsed.append(int(cells[0]))
        if parsed == [1, 2, 3]:
            raise KeyboardInterrupt
        return parse(cells, *rest)

    monkeypatch.setattr(bottom_up, "_parse", stopping_once)
    with pytest.raises(KeyboardInterrupt):
        load("vqa_v2", vqa_v2)
    regions = everything(load("vqa_v2", vqa_v2, "data.validation_fraction=0"), "train")["regions"]
    assert regions[..., 0].tolist() == [[1, 0, 0, 0], [2, 2, 0, 0], [3, 3, 3, 0]]
    assert parsed.count(2) == 1


def test_gqa_s_predictions_also_come_under_its_evaluator_s_names(tmp_path):
    (tmp_path / "images").mkdir()
    for split in ("train", "testdev"):
        Image.new("L", (20, 20), len(split)).save(tmp_path / "images" / f"{split}.jpg")
        item = {"imageId": split, "question": "What is it?", "answer": "dark"}
        (tmp_path / f"{split}_balanced_questions.json").write_text(json.dumps({"007": item}))
    scorer = load("gqa", tmp_path).scorer("test")
    scorer.update(np.array([0]), {}, {"logits": np.array([[0, 1]])})
    assert json.loads(scorer.files()["submission.json"]) == [
        {"questionId": "007", "prediction": "dark"}
    ]
