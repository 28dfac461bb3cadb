import base64
import json

import numpy as np
import pytest
import tensorflow as tf

import harness
import normscope
from harness import REFERENCE, Run
from normscope import UserError
from normscope.commands import evaluate, import_tf1
from normscope.runtime.arrays import read_arrays

FOLDER = REFERENCE / "vqa_recurrent"
ROOT = "vqa_recurrent_self_attention"
HEAD = f"{ROOT}/class_label_modality_7_16/class_label_modality_7_16/dense/kernel"
MODEL = (
    "model=vqa_recurrent",
    "model.hidden_dim=16",
    "model.filter_dim=24",
    "model.num_heads=2",
    "model.num_steps=3",
)
THREADS = f"hardware.threads={harness.THREADS}"


def original():
    reader = tf.train.load_checkpoint(str(FOLDER / "model.ckpt"))
    return {name: reader.get_tensor(name) for name in reader.get_variable_to_shape_map()}


def save(prefix, arrays, partitioned=()):
    """Writes with TensorFlow 1's own Saver."""
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        for name, array in arrays.items():
            parts = v1.fixed_size_partitioner(3) if name in partitioned else None
            value = tf.constant(array)
            v1.get_variable(name, initializer=value, partitioner=parts)
        session.run(v1.global_variables_initializer())
        return v1.train.Saver().save(session, str(prefix))


def imported(checkpoint, folder, *arguments):
    assert import_tf1.main([str(checkpoint), "-o", str(folder), *MODEL, THREADS, *arguments]) == 0
    return Run(folder)


def test_shards_partitions_slots_and_shadows(tmp_path, capsys):
    arrays = original()
    state = {f"training/{HEAD}/Adam": arrays[HEAD], f"training/{HEAD}/Adam_1": arrays[HEAD]}
    state |= {"training/beta1_power": np.float32(0.9), "global_step": np.int64(5)}
    state |= {f"{HEAD}/ExponentialMovingAverage": 2 * arrays[HEAD]}
    save(tmp_path / "model.ckpt-900", {name: 0 * array for name, array in arrays.items()})
    save(tmp_path / "model.ckpt-1000", arrays | state, partitioned=[HEAD])

    weights = imported(tmp_path, tmp_path / "live").arrays("model/")
    shards = [arrays[f"{ROOT}/symbol_modality_20_16/shared/weights_{i}"] for i in range(16)]
    np.testing.assert_array_equal(weights["embedding/table"], np.concatenate(shards))
    np.testing.assert_array_equal(weights["head/kernel"], arrays[HEAD])
    out = capsys.readouterr().out
    assert all(part in out for part in ("0 missing", "0 unused", "0 of another shape", "5 ignored"))

    averaged = imported(tmp_path / "model.ckpt-1000.index", tmp_path / "ema", "--ema")
    np.testing.assert_equal(averaged.arrays("model/"), weights | {"head/kernel": 2 * arrays[HEAD]})


def test_a_checkpoint_that_does_not_fit_is_refused_unless_partial(tmp_path, capsys):
    arrays = original() | {"extra/kernel": np.ones(2, "f4"), HEAD: np.ones((7, 16), "f4")}
    del arrays[f"{ROOT}/body/query"]
    prefix = save(tmp_path / "model.ckpt", arrays)
    with pytest.raises(UserError, match="--partial"):
        imported(prefix, tmp_path / "run")
    assert not (tmp_path / "run").exists()
    report = imported(prefix, tmp_path / "run", "--partial").state["import_report"]
    assert report["unused"] == ["extra/kernel"]
    assert report["fresh"] == [f"query (no {ROOT}/body/query)"]
    assert report["misshapen"] == ["head/kernel ([7, 16] in the checkpoint, [16, 7] here)"]


@pytest.mark.parametrize(
    ("checkpoint", "argument", "message"),
    [
        (REFERENCE / "vqa_combined", "seed=0", "Is model= the right one"),
        (FOLDER, "--ema", "has no \\*/ExponentialMovingAverage"),
        (REFERENCE, "seed=0", "should hold a checkpoint's .index file"),
        (FOLDER / "hparams.json", "seed=0", "not a whole TensorFlow checkpoint"),
    ],
)
def test_mistakes_get_one_message(checkpoint, argument, message, tmp_path):
    with pytest.raises(UserError, match=message):
        imported(checkpoint, tmp_path / "run", argument)


@pytest.mark.full
def test_an_imported_run_is_evaluated_to_the_reference_loss_and_warm_starts(tmp_path, capsys):
    """The reference batch is written out as VQA v2 files, in which word n is `wn`."""
    case = np.load(FOLDER / "case.npz")
    rows = [0, 2, 3]  # The other question holds id 1, the end marker, which no text gives.
    (tmp_path / "words").write_text("".join(f"w{n}\n" for n in range(2, 19)))
    (tmp_path / "answers").write_text("".join(f"a{n}\n" for n in range(7)))
    records, lines = [], []
    for n in rows:
        text = " ".join(f"w{i}" for i in case["input/question"][n] if i)
        answers = [{"answer": f"a{i}" if i else "unlisted"} for i in case["input/answers"][n]]
        labels = {"answers": answers, "answer_type": "other", "question_type": "what"}
        records.append({"image_id": n, "question_id": n, "question": text} | labels)
        encoded = base64.b64encode(case["input/image_features"][n].tobytes()).decode()
        lines.append(f"{n}\t1\t1\t6\tAAAA\t{encoded}\n")
    (tmp_path / "features.tsv").write_text("".join(lines))
    for split in ("train2014", "val2014"):
        for name in (f"v2_OpenEnded_mscoco_{split}_questions", f"v2_mscoco_{split}_annotations"):
            (tmp_path / f"{name}.json").write_text(
                json.dumps({"questions": records, "annotations": records})
            )
    assets = [f"--asset={name}={tmp_path / name}" for name in ("words", "answers")]
    run = imported(FOLDER, tmp_path / "run", *assets)
    data = ("data=vqa_v2", f"data.root={tmp_path}")

    capsys.readouterr()
    evaluate.main([str(run.path), *data, THREADS, "--json", f"--predictions={tmp_path / 'out'}"])
    logits, answers = case["output/logits"], case["input/answers"]
    costs = -tf.nn.log_softmax(logits).numpy()
    expected = np.mean([costs[n, answers[n][answers[n] > 0]].mean() for n in (0, 3)])
    assert json.loads(capsys.readouterr().out)["test/losses/total"] == pytest.approx(
        expected, abs=1e-5
    )
    predictions = json.loads((tmp_path / "out" / "test.json").read_text())
    assert [p["answer"] for p in predictions] == [f"a{logits[n, 1:].argmax() + 1}" for n in rows]

    job = harness.job(*MODEL, *data, f"init.checkpoint={run.path}", "init.assets=true")
    np.testing.assert_equal(read_arrays(job.network.weights), run.arrays("model/"))
    with pytest.raises(UserError, match="takes regions, but data=easy_vqa gives"):
        evaluate.main([str(run.path), THREADS])
    with pytest.raises(UserError, match="was imported"):
        harness.resume(run)


@pytest.mark.full
def test_a_pose_net_of_five_frames_is_scored_on_snippets_of_five(tmp_path):
    shapes = {"cnv1": (7, 7, 15, 4), "pose/pred": (1, 1, 4, 24)}
    arrays = {f"pose_exp_net/{k}/weights": np.ones(shape, "f4") for k, shape in shapes.items()}
    checkpoint, run = save(tmp_path / "pose.ckpt", arrays), tmp_path / "run"
    small = ("model.pose_widths=[4]", "model.dispnet_widths=[4,4]", "model.num_scales=1")
    arguments = [checkpoint, "-o", str(run), "--partial", "model=depth_pose", *small, THREADS]
    arguments += ["model.depth_net=dispnet", "data.rooms=3", "data.image_size=32"]
    with pytest.raises(UserError, match=r"data.snippet_length is 3, but the checkpoint has 5"):
        import_tf1.main([*arguments, "data.snippet_length=3"])
    assert import_tf1.main(arguments) == 0
    config = (run / "config.yaml").read_text()
    assert "snippet_length: 5" in config
    # A run of format 1 may hold 3.
    (run / "config.yaml").write_text(config.replace("snippet_length: 5", "snippet_length: 3"))
    assert np.isfinite(normscope.load(run).evaluate()["test/snippet_ate"])
