import pytest

from normscope.commands import doctor
from normscope.doctor import examination
from normscope.doctor.cases import CASES
from normscope.training.updates import Updater

ONE_THREAD = ["hardware.threads=1"]


@pytest.mark.full
@pytest.mark.parametrize("family", CASES)
def test_the_stored_results_hold_for_a_repeated_batch_too(family):
    is_right, text = examination.against_stored(family, ONE_THREAD, timed_copies=2)
    assert is_right and "examples/s" in text, text


@pytest.mark.full
@pytest.mark.parametrize("family", CASES)
def test_each_case_fails_if_no_update_is_applied(family, monkeypatch):
    monkeypatch.setattr(Updater, "_update_group", lambda *_: None)
    is_right, text = examination.against_stored(family, ONE_THREAD)
    assert not is_right and "but should be within 0.2%" in text, text


@pytest.mark.full
def test_a_wrong_update_a_crash_and_an_unused_gpu_each_fail(monkeypatch, capsys):
    crashing = CASES["keras"]._replace(overrides=("model=nothing",))
    cases = {"meta": CASES["meta"], "keras": crashing}
    config_of = examination.config_of
    monkeypatch.setattr(examination, "CASES", cases)
    monkeypatch.setattr(examination, "config_of", lambda c, o: config_of(c, [*o, *ONE_THREAD]))
    monkeypatch.setattr("logging.Logger.setLevel", lambda *_: None)
    assert doctor.main(["--no-speed"]) == 1
    printed = capsys.readouterr().out
    assert "tensorflow 2." in printed and "FAILED  UserError" in printed
    assert "1 of 2 checks failed" in printed

    del cases["keras"]
    monkeypatch.setattr(Updater, "_update_group", lambda *_: None)
    monkeypatch.setattr(examination, "installed_gpus", lambda: ["GPU 0: Tesla V100"])
    assert doctor.main(["--no-speed"]) == 1
    printed = capsys.readouterr().out
    assert "the GPU is unused" in printed and "but should be within 0.2%" in printed
    assert "2 of 2 checks failed" in printed
