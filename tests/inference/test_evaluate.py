import json

import numpy as np
import pytest
from safetensors.numpy import load_file

import harness
import normscope
from normscope import UserError
from normscope.commands import evaluate, export


def test_evaluate_reproduces_the_recorded_metrics(train, capsys):
    run = train("optimizer.ema_decay=0.5", "trainer.eval_every=2", "trainer.monitor_mode=max")
    state = run.state

    def scored(*arguments):
        capsys.readouterr()
        evaluate.main([str(run.path), "--json", f"hardware.threads={harness.THREADS}", *arguments])
        return json.loads(capsys.readouterr().out)

    assert state["best_step"] < state["step"]
    found = scored() | scored("--split=validation", "--checkpoint=last", "trainer.batch_size=4")
    assert found == pytest.approx(state["metrics"], rel=1e-5)
    assert scored("trainer.eval_ema=false")["test/error"] != pytest.approx(found["test/error"])
    assert run.state == state
    with pytest.raises(UserError, match=r"model\.hidden_dim cannot change"):
        scored("model.hidden_dim=3")


def test_any_kept_checkpoint_is_taken_by_its_step(train, tmp_path, capsys):
    every = ("trainer.eval_every=2", "trainer.checkpoint_every=2", "trainer.keep_checkpoints=4")
    run = train("trainer.steps=8", "trainer.eval_batches=null", *every)
    file = run.path / "checkpoints" / "step-00000006.safetensors"
    rows = map(json.loads, (run.path / "metrics.jsonl").read_text().splitlines())
    logged = {row["step"]: row["eval/error"] for row in rows if "eval/error" in row}
    assert logged[6] != pytest.approx(logged[8])

    capsys.readouterr()
    arguments = [str(run.path), "--split=validation", f"--predictions={tmp_path / 'six'}"]
    evaluate.main([*arguments, "--checkpoint=6", "--json", f"hardware.threads={harness.THREADS}"])
    printed = capsys.readouterr()
    assert json.loads(printed.out)["eval/error"] == pytest.approx(logged[6])
    assert "the weights of step 6" in printed.err
    model = normscope.load(run.path, checkpoint=np.int64(4))
    assert model.step == 4
    assert model.evaluate(split="validation")["eval/error"] == pytest.approx(logged[4])
    export.main([str(run.path), "--checkpoint=6"])
    for folder in (tmp_path / "six", run.path / "saved_model-step-6"):
        assert json.loads((folder / "checkpoint.json").read_text()) == {
            "step": 6,
            "weights": "live",
        }

    started = harness.job(f"init.checkpoint={run.path}", "init.which=6").network.weights
    for name, weight in started.items():
        np.testing.assert_array_equal(weight, load_file(file)[f"model/{name}"])
    with pytest.raises(UserError, match=r"step 5\. .* are: 2, 4, 6, 8\. .*keep_checkpoints"):
        normscope.load(run.path, checkpoint=5)
    with pytest.raises(UserError, match="of step 6, but step 4 was asked for"):
        harness.job(f"init.checkpoint={file}", "init.which=4")
    for wrong in ("first", -1, True):
        with pytest.raises(UserError, match="best, last or a step"):
            normscope.load(run.path, checkpoint=wrong)
    with pytest.raises(UserError, match=r"init\.which.*best, last or a step"):
        harness.compose("init.which=first")
