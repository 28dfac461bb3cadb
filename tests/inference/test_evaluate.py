import json

import pytest

import harness
from normscope import UserError
from normscope.commands import evaluate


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
