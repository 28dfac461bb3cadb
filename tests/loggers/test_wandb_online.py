"""The real client against a stand-in server on loopback."""

import io
import json
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import harness
from harness import Run, arguments_for, finish, start, start_warm
from readers import jsonl_points, wandb_points
from wandb_files import items_of, read_records
from wandb_service import serving

SETTINGS = ("logger=wandb", "logger.samples=0", "collections=none")  # No layer maps to draw.


@pytest.fixture
def server():
    with serving() as server:
        yield server


def logged_in(port):
    return {"WANDB_API_KEY": "k" * 40, "WANDB_BASE_URL": f"http://127.0.0.1:{port}"}


@pytest.mark.full
def test_a_logged_in_user_logs_online_under_one_id(server, tmp_path):
    env = logged_in(server.server_port)
    out, _ = finish(start_warm(*arguments_for(tmp_path, *SETTINGS), env=env))
    finish(start_warm(f"resume={tmp_path}", "trainer.steps=8", env=env))
    run = Run(tmp_path)
    assert server.run_ids == {run.state["wandb_id"]}
    assert f"/lab/normscope/runs/{run.state['wandb_id']}" in out
    assert "wandb sync" not in out
    sent = {row["step"]: row["losses/total"] for row in server.rows if "losses/total" in row}
    assert sent == run.curve("losses/total")


@pytest.mark.full
def test_maps_charts_tables_and_the_verdict_arrive(server, tmp_path):
    settings = ("logger=wandb", "logger.samples=2", "optimizer.learning_rate=50")
    settings += ("trainer.steps=200", "trainer.log_every=25")  # A shorter run gets no maps.
    arguments = arguments_for(tmp_path, *settings, "logger.wandb.send_samples=true")
    _, err = finish(start_warm(*arguments, env=logged_in(server.server_port)))
    assert "warning" not in err
    run, logged = Run(tmp_path), {key: v for row in server.rows for key, v in row.items()}

    def file_of(key):
        return server.files[f"run/{logged[key]['path']}"]

    for collection in ("norms", "gradients", "weights", "updates"):
        assert np.asarray(Image.open(io.BytesIO(file_of(f"layers/{collection}")))).std() > 10
    by_depth = json.loads(file_of("layers/weights_by_depth_table"))["data"]
    assert [row[0] for row in by_depth] == list(range(len(by_depth)))
    assert len(by_depth) > 2
    assert all(value == run.rows[-1][f"weights/{layer}"] for _, layer, value in by_depth)

    table = json.loads(file_of("diagnosis/findings"))
    first = dict(zip(table["columns"], table["data"][0], strict=True))
    assert (first["kind"], server.summary["cause"]) == ("large_updates", "learning_rate_high")
    assert server.summary["verdict"] == "the learning rate is too high"
    predictions = json.loads(server.files["artifact/predictions/test.table.json"])
    assert len(predictions["data"]) == 2
    assert server.committed
    examples = {row["step"]: row["examples_seen"] for row in server.rows if "losses/total" in row}
    assert examples == run.curve("examples_seen")


@pytest.mark.full
def test_samples_of_the_users_data_stay_on_their_machine_unless_asked_for(server, tmp_path):
    arguments = arguments_for(tmp_path, *SETTINGS, "logger.samples=2")
    out, _ = finish(start_warm(*arguments, env=logged_in(server.server_port)))
    keys = {key.partition("/")[0] for row in server.rows for key in row}
    assert "losses" in keys
    assert not keys & {"samples", "predictions"}
    assert not [name for name in server.files if "samples" in name or "predictions" in name]
    assert "logger.wandb.send_samples=true" in out
    assert list((tmp_path / "samples").iterdir())


PROGRAM = """# private-source
from pathlib import Path
from normscope.loggers.wandb import WandbLogger
from normscope.runs.directory import RunDirectory
from normscope.watching.config import watched_config

settings = {"num_tokens": 7, "db": {"hub_token": "private-1"}, "urls": ["x://me:private-2@place/a"]}
config = watched_config("net", [], settings, 1, "wandb", [], [], [])
with RunDirectory.create(Path("run"), config.model_dump()) as run:
    logger = WandbLogger(config, run)
    print("private-output")
    logger.write(1, {"losses/total": 0.5}, {})
    logger.close("finished")
"""


@pytest.mark.full
def test_the_client_captures_nothing_of_the_program_and_passwords_are_hidden(server, tmp_path):
    (tmp_path / "private-name.py").write_text(PROGRAM)
    for command in (["init"], ["remote", "add", "origin", "/private-remote"]):
        subprocess.run(["git", *command], cwd=tmp_path, check=True, capture_output=True)
    env = logged_in(server.server_port) | {"WANDB_SAVE_CODE": "true", "WANDB_HOST": "private-host"}
    finish(start("--key=private-argument", script="private-name.py", env=env, cwd=tmp_path))
    sent = b"".join(server.bodies)
    assert b"num_tokens" in sent and b"@place/a" in sent
    assert not re.findall(rb"private-\w+", sent)
    assert set(server.files) == {"run/config.yaml", "run/wandb-summary.json"}


@pytest.mark.full
@pytest.mark.parametrize("model", ["keras", "vqa_recurrent"])
def test_samples_of_the_built_in_generated_data_need_no_request(model, train):
    run = train(*harness.shallow(model), *SETTINGS, "trainer.steps=1", "logger.samples=2")
    assert list((run.path / "wandb").glob("offline-run-*/files/media/images/samples/*"))


@pytest.mark.full
@pytest.mark.parametrize("reason", ["the variable", "no login"])
def test_a_run_that_began_offline_goes_online_only_on_request(reason, server, tmp_path):
    env = logged_in(server.server_port)
    at_first = env | {"WANDB_MODE": "offline"} if reason == "the variable" else {}
    finish(start_warm(*arguments_for(tmp_path, *SETTINGS), env=at_first))
    if reason == "the variable":
        shutil.rmtree(tmp_path / "wandb")  # As if it had been killed before it wrote any.
    out, _ = finish(start_warm(f"resume={tmp_path}", "trainer.steps=7", env=env))
    assert "wandb sync" in out
    assert not server.run_ids
    online = ("trainer.steps=8", "logger.wandb.mode=online")
    finish(start_warm(f"resume={tmp_path}", *online, env=env))
    assert server.run_ids


ANNOUNCE = """
import sys
from pathlib import Path
from histories import write_repair
from normscope.loggers.ended_runs import announce_repair
from normscope.loggers.wandb import WandbLogger
from normscope.runs.directory import RunDirectory
from normscope.runs.findings import Finding, write_findings
from normscope.runs.repairs import stored_repair
from normscope.watching.config import watched_config

config = watched_config("net", [], {"leave_out": ["private.png"]}, 1, "wandb", [], [], [])
config.logger.wandb.mode = sys.argv[1]
with RunDirectory.create(Path("run"), config.model_dump(), watched=True, status="diverged") as run:
    write_findings(run, [Finding("non_finite", 1, "middle", "It is NaN.", "Lower the rate.")])
    WandbLogger(config, run).close("diverged")
folder = write_repair(run.path)
before = {path: path.lstat().st_mtime_ns for path in run.path.rglob("*")}
print(*announce_repair(run, stored_repair(run), folder))
assert before == {path: path.lstat().st_mtime_ns for path in run.path.rglob("*")}
"""


@pytest.mark.full
def test_diagnose_sends_nothing_even_of_an_online_run(server, tmp_path):
    env = logged_in(server.server_port)
    wild = ("optimizer.learning_rate=50", "collections=norms")
    finish(start_warm(*arguments_for(tmp_path, *SETTINGS, *wild), env=env))
    (tmp_path / "diagnosis.json").unlink()
    server.bodies.clear()
    out, _ = finish(start("diagnose", tmp_path, script="-mnormscope", env=env))
    assert not server.bodies
    assert f"wandb sync {tmp_path}/wandb/offline-run-" in out


@pytest.mark.full
@pytest.mark.parametrize("mode", ["online", "offline"])
def test_a_repair_adds_to_the_summary_alone_and_names_no_example(mode, server, tmp_path):
    (tmp_path / "announce.py").write_text(ANNOUNCE)
    env = logged_in(server.server_port) | {"PYTHONPATH": str(Path(harness.__file__).parent)}
    out, err = finish(start(mode, script="announce.py", env=env, cwd=tmp_path))
    assert "could not" not in err
    records = list(read_records(tmp_path / "run-repair" / "wandb"))
    summary = {k: v for record in records for k, v in items_of(record.summary.update).items()}
    assert not [record for record in records if record.HasField("history")]
    assert [record.exit.exit_code for record in records if record.HasField("exit")] == [1]
    (run_id,) = {record.run.run_id for record in records if record.HasField("run")}
    assert run_id == Run(tmp_path / "run").state["wandb_id"]
    assert (summary["outcome"], summary["repair/after"]) == ("confirmed", 0.25)
    assert summary["repair/changes"].endswith("0.0003 trainer.leave_out=<2 examples>")
    (table,) = tmp_path.glob("run-repair/wandb/*run-2*/files/media/table/diagnosis/*.json")
    assert json.loads(table.read_text())["data"][0][-2] == "confirmed"
    sent = json.dumps(summary) + table.read_text() + repr(server.bodies)
    assert "private" not in sent and str(tmp_path) not in json.dumps(summary)
    if mode == "online":
        assert (server.summary["outcome"], server.summary["status"]) == ("confirmed", "diverged")
    else:
        assert not server.bodies
        assert re.search(r"wandb sync run/wandb/offline-\S+ run-repair/wandb/offline-", out)


@pytest.mark.full
def test_wandb_s_own_switch_keeps_a_run_offline(server, tmp_path):
    (tmp_path / "wandb").mkdir()
    (tmp_path / "wandb" / "settings").write_text("[default]\nmode = offline\n")  # `wandb offline`
    arguments = arguments_for(tmp_path / "run", *SETTINGS)
    out, _ = finish(start_warm(*arguments, env=logged_in(server.server_port), cwd=tmp_path))
    assert "wandb sync" in out
    assert not server.run_ids


@pytest.mark.full
def test_offline_mode_ignores_a_login(server, tmp_path):
    arguments = arguments_for(tmp_path, *SETTINGS, "logger.wandb.mode=offline")
    out, _ = finish(start_warm(*arguments, env=logged_in(server.server_port)))
    assert "wandb sync" in out
    assert not server.run_ids


@pytest.mark.full
def test_a_dead_server_costs_a_warning_and_the_run_is_kept_offline(tmp_path):
    arguments = arguments_for(tmp_path, *SETTINGS, "logger.wandb.timeout=2")
    out, err = finish(start_warm(*arguments, env=logged_in(harness.free_ports(1)[0])))
    assert "W&B cannot be reached" in err
    assert "Traceback" not in err
    assert "wandb sync" in out
    assert wandb_points(Run(tmp_path)) == set(jsonl_points(Run(tmp_path)))


@pytest.mark.full
def test_a_server_that_fails_during_the_run_does_not_hold_it_up(server, tmp_path):
    server.refuses_rows = True
    arguments = arguments_for(tmp_path, *SETTINGS, "logger.wandb.timeout=4")
    out, err = finish(start_warm(*arguments, env=logged_in(server.server_port)))
    assert Run(tmp_path).state["status"] == "finished"
    assert "warning: W&B" in err
    assert "wandb sync --include-online" in out


@pytest.mark.full
def test_under_an_agent_the_run_takes_its_arguments_and_its_id(server, tmp_path):
    agent = {"WANDB_SWEEP_ID": "asweep", "WANDB_RUN_ID": "chosen1"}
    arguments = [*arguments_for(tmp_path, *SETTINGS), "--seed=3"]
    finish(start_warm(*arguments, env=logged_in(server.server_port) | agent))
    state = Run(tmp_path).state
    assert "seed=3" in state["overrides"]
    assert {state["wandb_id"]} == set(server.run_ids) == {"chosen1"}
