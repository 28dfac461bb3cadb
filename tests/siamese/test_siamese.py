import shutil
import zipfile

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from scipy.special import log_softmax

import harness
from harness import BRIEF, data_for
from normscope import UserError
from normscope.families.siamese.losses import Contrastive, InBatch
from normscope.families.siamese.pairs import OneShotScorer


@pytest.fixture
def folder(tmp_path):
    """Ten classes of five images. Red tells the class, and green the image."""
    root = tmp_path / "my [classes]"
    for number, image in np.ndindex(10, 5):
        (root / f"s{number + 1}").mkdir(parents=True, exist_ok=True)
        pixels = np.dstack([np.full((8, 8), 20 * number), np.full((8, 8), image), np.tri(8) * 200])
        pixels[0, 3, 2] = 99
        Image.fromarray(pixels.astype(np.uint8)).save(root / f"s{number + 1}" / f"{image}.PNG")
    (root / "README").write_text("Not a class.")
    (root / "s1" / "._0.png").write_text("Not an image.")
    return root


def load(root, *overrides):
    return data_for("data=image_folder", f"data.root={root}", "data.image_size=8", *overrides)


def pairs(root, *overrides):
    return load(root, "data.task=pairs", "data.validation_fraction=0.2", *overrides)


def whole(split, seeds=False):
    indices = np.arange(len(split))
    return split.load(
        indices, np.random.default_rng(0).integers(2**63, size=len(split)) if seeds else None
    )


def test_classification_shares_every_class_out_and_a_zip_reads_alike(folder, tmp_path):
    data = load(folder)
    assert data.assets()["classes"] == [f"s{n}" for n in range(1, 11)]
    seen = set()
    for name, split in data.splits.items():
        batch = whole(split)
        assert len(set(batch["label"])) == 10 or name == "validation"  # Its share is below a half.
        assert (batch["image"][:, 0, 0, 0] == 20 * batch["label"]).all()
        seen |= {image.tobytes() for image in batch["image"]}
    assert len(seen) == 50
    exact = load(folder, "data.plain_split=true").splits
    counts = {name: set(np.bincount(whole(split)["label"])) for name, split in exact.items()}
    assert counts == {"train": {3}, "validation": {1}, "test": {1}}
    archive = shutil.make_archive(tmp_path / "packed", "zip", tmp_path, folder.name)
    assert load(archive).fingerprint == data.fingerprint


def test_classes_keep_their_numbers_on_other_data(folder):
    assets = load(folder).assets()
    shutil.rmtree(folder / "s1")
    fewer = load(folder)
    fewer.adopt(assets)
    batch = whole(fewer.splits["test"])
    assert (batch["image"][:, 0, 0, 0] == 20 * batch["label"]).all()


def test_pairs_are_two_images_of_a_class_that_no_other_split_has(folder):
    data, classes = pairs(folder, "data.episodes=7"), []
    for name, split in data.splits.items():
        batch = whole(split, seeds=name == "train")
        reds, greens = batch["images"][:, :, 0, 0, :2].T
        assert (reds[0] == reds[1]).all()
        assert (greens[0] != greens[1]).all()
        assert (
            (batch["identities"][:, :1] == batch["identities"][:, 1])
            == (reds[0, :, None] == reds[1])
        ).all()
        classes += set(reds[0])
    assert len(classes) == len(set(classes)) == 10
    assert len(data.splits["test"]) == 7 * 2
    assert (
        len(
            pairs(
                folder, "data.test_fraction=0.5", "data.validation_fraction=0", "data.ways=3"
            ).splits["test"]
        )
        == 50 * 3
    )


def test_turned_classes_are_new_identities_and_jitter_follows_the_seed(folder):
    split = pairs(folder, "data.turned_classes=true").splits["train"]
    batch = split.load(np.arange(0, len(split), 3), None)
    blues = batch["images"][..., 2]
    assert (blues[:, 0] == blues[:, 1]).all()
    kinds = {
        (blue.tobytes(), i) for blue, i in zip(blues[:, 0], batch["identities"][:, 0], strict=True)
    }
    assert len({blue for blue, _ in kinds}) == 8
    assert len(kinds) == len({identity for _, identity in kinds}) == 8 * 6
    plain = whole(pairs(folder).splits["train"], seeds=True)["images"]
    for override in ("data.jitter=0.2", "data.flip=true"):
        varied = pairs(folder, override).splits["train"]
        assert (whole(varied, seeds=True)["images"] == whole(varied, seeds=True)["images"]).all()
        assert (whole(varied, seeds=True)["images"] != plain).any()
        assert (whole(varied)["images"][:, 0] == plain[:, 0]).all()


def test_a_family_run_keeps_related_classes_together(folder, tmp_path):
    for name in "abc":
        shutil.copytree(folder, tmp_path / "nested" / name)
    whole_set = ("data.validation_fraction=0", "data.test_fraction=0", "data.plain_split=true")
    for run, together in ((10, True), (1, False)):
        split = pairs(tmp_path / "nested", *whole_set, f"data.family_run={run}").splits["train"]
        order = split.shuffled(np.random.default_rng(0))
        assert sorted(order) == list(range(150))
        assert (np.ptp(order.reshape(15, 10) // 50, axis=1) == 0).all() == together


def test_unfit_folders_are_refused(folder, tmp_path):
    with pytest.raises(UserError, match="subfolder of images for each of two or more classes"):
        load(folder / "s1")
    with pytest.raises(UserError, match="README should be a folder or a whole zip file"):
        load(folder / "README")
    with pytest.raises(UserError, match="train has 1"):
        pairs(folder, "data.test_fraction=0.7")
    for split in ("train", "test"):
        shutil.copytree(folder, tmp_path / "both" / split)
    with pytest.raises(UserError, match="are in both train and test"):
        pairs(tmp_path / "both")
    shutil.rmtree(tmp_path / "both" / "train" / "s3")
    with pytest.raises(UserError, match="training split has no images of s3"):
        load(tmp_path / "both", "data.plain_split=true")


def test_folders_as_people_name_them(folder, tmp_path):
    (folder / "s1").rename(folder / "train")
    (folder / "s2" / "up").symlink_to(folder)
    assert len(load(folder).assets()["classes"]) == 10
    assert [len(pairs(folder, f"data.test_fraction={f}").splits) for f in (0.01, 1)] == [3, 1]
    assert len(load(folder, "data.test_fraction=1").splits["test"]) == 50
    (folder / "s2" / "up").unlink()
    for name in ("seg_train", "Seg-Test"):
        shutil.copytree(folder, tmp_path / "named" / name)
    assert len(load(tmp_path / "named", "data.plain_split=true").splits["test"]) == 50


def test_embedding_losses_match_numpy():
    vectors = np.random.default_rng(0).normal(size=(4, 2, 3))
    vectors /= np.linalg.norm(vectors, axis=-1, keepdims=True)
    batch = {"identities": tf.constant([[5, 5], [6, 6], [5, 5], [7, 7]])}
    outputs = {"embeddings": tf.constant(vectors, tf.float32)}
    same = np.equal.outer([5, 6, 5, 7], [5, 6, 5, 7])
    distances = np.linalg.norm(vectors[:, None, 0] - vectors[:, 1], axis=-1)
    terms = Contrastive(margin=1.5, weight=1)(batch, outputs, True)
    expected = [np.mean(distances[same] ** 2), np.mean(np.maximum(1.5 - distances[~same], 0) ** 2)]
    assert [float(t.total) / int(t.count) for t in terms.values()] == pytest.approx(expected, 1e-5)
    logits = vectors[:, 0] @ vectors[:, 1].T / 0.3
    costs = [
        -log_softmax(row)[own].mean()
        for side in (logits, logits.T)
        for row, own in zip(side, same, strict=True)
    ]
    total, count = InBatch(temperature=0.3, weight=1)(batch, outputs, True)["in_batch"]
    assert float(total) / int(count) == pytest.approx(np.mean(costs), 1e-5)


def test_one_shot_accuracy_stays_within_episodes_and_collapse_scores_chance():
    def scored(places):
        scorer = OneShotScorer([2, 2], "abcd".__getitem__)
        for part in np.split(np.array(places, float)[..., None], [3]):
            scorer.update(None, {}, {"embeddings": part})
        return scorer

    scorer = scored([[0, 1], [9, 8], [0.5, 0], [2, 7]])
    assert scorer.metrics()["one_shot_accuracy"] == 0.75
    assert scorer.example_columns() == {
        "target": [*"abcd"],
        "prediction": [*"abcc"],
        "one_shot_accuracy": [1, 1, 1, 0],
        "group": ["episode 0", "episode 0", "episode 1", "episode 1"],
    }
    collapsed = scored(np.zeros((4, 2))).metrics()
    assert collapsed == {"one_shot_accuracy": 0.5, "roc_auc": 0.5, "ways": 2}


@pytest.mark.full
def test_all_turns_joins_the_embeddings_of_the_eight_symmetries(folder):
    data = ("data=image_folder", f"data.root={folder}", "data.image_size=8", "data.task=pairs")
    settings = ("model=siamese", *harness.FEWER_LAYERS["siamese"], *data, *BRIEF)
    plain, joined = (harness.job(*settings, f"model.all_turns={on}") for on in (False, True))
    images = np.random.default_rng(0).integers(256, size=(2, 2, 8, 8, 3), dtype=np.uint8)

    def embedded(job, images, training=False):
        return job.network({"images": tf.constant(images)}, training=training)["embeddings"].numpy()

    turns = [np.rot90(side, n, (2, 3)) for side in (images, images[:, :, ::-1]) for n in range(4)]
    each = np.array([embedded(plain, turn) for turn in turns])
    found = np.stack(np.split(embedded(joined, images), 8, axis=-1)) * 8**0.5
    np.testing.assert_allclose(np.sort(found, axis=0), np.sort(each, axis=0), atol=1e-5)
    assert embedded(joined, images, training=True).shape == each[0].shape
    with pytest.raises(UserError, match=r"needs data\.task=pairs"):
        harness.job(*harness.shallow("siamese"), "model.all_turns=true")


@pytest.mark.full
def test_the_distance_head_learns_unseen_classes(folder, train):
    data = (
        "data=image_folder",
        f"data.root={folder}",
        "data.image_size=8",
        "data.validation_fraction=0",
    )
    settings = ("model=siamese", *data, *BRIEF, "model.embedding_dim=5", "trainer.steps=60")
    run = train(*settings, "loss=contrastive", "trainer.eval_batches=null")
    assert run.arrays("model/")["head/output/bias"].shape == (5,)
    assert {"norms/tower_1/embedding", "losses/contrastive_different"} <= run.tags
    assert run.state["metrics"]["test/one_shot_accuracy"] == 1
    found = run.examples
    assert (
        found["target"] == found["prediction"] == [n.rpartition("/")[0] for n in found["example"]]
    )
    assert len(set(found["example"])) == len(found["example"])
    assert np.isfinite(harness.numbers(found["loss"])).all()
    (sample, _) = harness.job(*settings, "logger.samples=2").evaluator.samples("test")
    assert sample.picture.shape[1] == 3 * 192


@pytest.mark.full
def test_real_omniglot_has_the_official_runs(real_data):
    data = pairs(
        real_data / "omniglot",
        "data.image_size=105",
        "data.validation_fraction=0.1",
        "data.cache=false",
    )
    assert len(data.splits["test"]) == 400
    assert 16_000 < len(data.splits["train"]) < 19_280
    with zipfile.ZipFile(real_data / "omniglot" / "all_runs.zip") as archive:
        names = archive.read("run20/class_labels.txt").decode().split()[-2:]
        expected = [np.asarray(Image.open(archive.open(name)).convert("RGB")) for name in names]
    np.testing.assert_array_equal(
        data.splits["test"].load(np.array([399]), None)["images"][0], expected
    )


@pytest.mark.full
def test_real_faces_are_split_by_person(real_data):
    data = load(real_data / "orl_faces", "data.task=pairs")
    people = [set(whole(split)["identities"].ravel()) for split in data.splits.values()]
    assert ([len(each) for each in people], len(set.union(*people))) == ([29, 3, 8], 40)
