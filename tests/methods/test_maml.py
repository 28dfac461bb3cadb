import shutil

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import harness
import normscope
from harness import brief
from normscope import UserError
from normscope.families.meta.learners import TaskConv
from normscope.families.meta.scoring import FewShotScorer

SMALL = ("model=maml", "data=image_folder", "data.image_size=8", "model.widths=[8]", "data.ways=3")


@pytest.fixture(scope="module")
def classes(tmp_path_factory):
    """Each class is a noisy colour."""
    folder, random = tmp_path_factory.mktemp("classes"), np.random.default_rng(0)
    colours = [*(30 + 195 * np.eye(3, dtype=int)), *random.integers(30, 226, (27, 3))]
    for number, colour in enumerate(colours):
        (folder / f"c{number}").mkdir()
        for copy in range(4):
            pixels = colour + random.integers(-30, 30, (8, 8, 3))
            Image.fromarray(pixels.astype(np.uint8)).save(folder / f"c{number}" / f"{copy}.png")
    return folder


def outputs_of(*overrides):
    job = harness.job(*overrides)
    return job.network(tf.nest.map_structure(tf.constant, job.batches.at(1)[0]), training=False)


@pytest.fixture(scope="module")
def default_outputs(classes):
    first, second = (outputs_of(*SMALL, f"data.root={classes}") for _ in range(2))
    np.testing.assert_array_equal(first["prediction"], second["prediction"])  # No chance is in it.
    return first


@pytest.mark.parametrize("size", [(6, 7), (1, 2)])
def test_each_task_s_convolution_is_tensorflow_s_own(size):
    random = np.random.default_rng(0)
    x, kernels = (np.float32(random.normal(size=s)) for s in ((2, 3, *size, 4), (2, 3, 3, 4, 5)))
    expected = [
        tf.nn.conv2d(own, kernel, 2, "SAME") for own, kernel in zip(x, kernels, strict=True)
    ]
    np.testing.assert_allclose(TaskConv(4, 5, "conv")(x, kernels), expected, atol=1e-5)


def test_a_task_s_probability_is_the_mean_over_its_queries_after_adapting():
    before, after = [[0.5, 0.5], [0.5, 0.5]], [[0.9, 0.1], [0.3, 0.7]]
    given = np.arange(1), {"label": np.array([[0, 0]])}, {"by_step": np.log([[before, after]]) + 2}
    scorer = FewShotScorer("accuracy")
    scorer.update(*given)
    scorer.add_rows(*given)
    columns = scorer.example_columns()
    assert (columns["probability"], columns["accuracy"]) == (pytest.approx([0.8]), [0.5])


def test_sinusoids_are_waves_and_their_keys_set_the_sizes():
    data = harness.data_for("data=sinusoids", "data.shots=4", "data.queries=6", "data.tasks=9")
    batch = data.splits["test"].load(np.arange(len(data.splits["test"])), None)
    assert (batch["support_inputs"].shape, batch["vector"].shape) == ((9, 4, 1), (9, 6, 1))
    basis = [np.hstack([np.sin(batch[k][0]), np.cos(batch[k][0])]) for k in batch if "inputs" in k]
    wave = np.linalg.lstsq(basis[0], batch["support_targets"][0])[0]
    np.testing.assert_allclose(basis[1] @ wave, batch["vector"][0], atol=1e-4)


def test_an_episode_has_unseen_classes_and_no_image_twice(classes):
    data = harness.data_for(
        *SMALL[1:3],
        f"data.root={classes}",
        "data.task=episodes",
        "data.ways=3",
        "data.shots=2",
        "data.episodes=20",
    )
    assert len(data.splits["test"]) == 20

    def images(split, seeds):
        batch = data.splits[split].load(np.arange(20), seeds)
        both = np.concatenate([batch["support_inputs"], batch["query_inputs"]], axis=1)
        assert all(len(np.unique(task, axis=0)) == 12 for task in both)
        colours = both.mean(axis=(2, 3))
        own = np.take_along_axis(colours[:, :6:2], batch["label"][..., None], axis=1)
        assert np.abs(own - colours[:, 6:]).max() < 15
        return {image.tobytes() for task in both for image in task}

    assert not images("train", np.arange(20)) & images("test", None)


@pytest.mark.full
@pytest.mark.parametrize(
    "setting", ["model.grey=true", "model.invert=true", "model.inner_rate=0.1"]
)
def test_keys_for_images_change_the_prediction(setting, classes, default_outputs):
    plain, changed = default_outputs, outputs_of(*SMALL, f"data.root={classes}", setting)
    assert plain["by_step"].shape[1] == 4  # Before adapting, and after each of three steps.
    assert not np.allclose(plain["prediction"], changed["prediction"])


@pytest.mark.full
def test_it_learns_a_folder_logs_each_inner_step_and_serves_new_classes(classes, train, tmp_path):
    run = train(
        *(*SMALL, f"data.root={classes}", "data.episodes=24", "trainer.steps=30"),
        *("model.learn_rates=true", "model.first_order=true", "model.inner_steps=2"),
        *("model.eval_inner_steps=null", "model.inner_rate=0.1", "logger.samples=1"),
    )
    metrics = run.state["metrics"]
    assert metrics["test/accuracy"] > 0.8 > 0.55 > metrics["test/accuracy_step_0"]
    assert run.curve("losses/step_2/support")[30] < run.curve("losses/step_0/support")[30]
    assert {"norms/step_1/inner_gradient", "norms/step_2/query/conv1"} <= run.tags
    assert run.arrays("model/inner_rates/")["head_kernel"] != np.float32(0.1)

    for name in ("c0", "c1", "c2"):
        shutil.copytree(classes / name, tmp_path / "support" / name)
        (tmp_path / "support" / name / "3.png").unlink()
    model, queries = normscope.load(run.path), [classes / f"c{n}" / "3.png" for n in range(3)]
    found = model.predict(queries, support=tmp_path / "support")
    assert [p.fields["class"] for p in found] == ["c0", "c1", "c2"]
    support = [Image.open(path) for path in sorted((tmp_path / "support").rglob("*.png"))]
    served = harness.exported(model, tmp_path)(
        support_images=np.array([support]),
        support_labels=np.int32([np.arange(3).repeat(3)]),
        image=np.array([Image.open(queries[1])]),
    )
    np.testing.assert_allclose(served["logits"][0], found[1].values["logits"], atol=1e-4)
    with pytest.raises(UserError, match="--support"):
        model.predict(queries)
    with pytest.raises(UserError, match="an output for each of 3 classes"):
        model.evaluate("data.ways=2")


@pytest.mark.full
@pytest.mark.parametrize("model", ["maml", "learned_optimizer"])
def test_predict_and_export_take_whole_tasks(model, train, tmp_path):
    overrides = (*brief(model), "trainer.steps=1", "collections=none", "logger.samples=0")
    loaded = normscope.load(train(*overrides).path)
    batch = harness.job(*overrides).data.splits["test"].load(np.arange(3), None)
    np.savez(tmp_path / "tasks.npz", **batch)
    key = "prediction" if model == "maml" else "path_losses"
    found = [prediction.values[key] for prediction in loaded.predict(tmp_path / "tasks.npz")]
    np.testing.assert_allclose(found, loaded(batch)[key], rtol=1e-4, atol=1e-5)
    serve = harness.exported(loaded, tmp_path)
    served = serve(**{name: batch[name] for name in loaded.predictor.signature()})
    np.testing.assert_allclose(served[key], found, rtol=1e-4, atol=1e-5)
