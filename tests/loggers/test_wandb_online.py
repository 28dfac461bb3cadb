"""The real client against a stand-in server on loopback."""

import gzip
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

import harness
from harness import Run, arguments_for, finish, start
from readers import jsonl_points, wandb_points

SETTINGS = ("logger=wandb", "logger.samples=0")


class Service(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        request = json.loads(gzip.decompress(body) if body[:2] == b"\x1f\x8b" else body)
        if self.path.endswith("file_stream"):
            if self.server.refuses_rows:
                return self.reply({}, 503)
            history = (request.get("files") or {}).get("wandb-history.jsonl", {})
            self.server.rows += map(json.loads, history.get("content", ()))
            return self.reply({})
        query, data = request["query"], {}
        if "upsertBucket" in query:
            name = request["variables"].get("name")
            self.server.run_ids |= {name} - {None}
            project = {"id": "p", "name": "normscope", "entity": {"id": "e", "name": "lab"}}
            data = {"upsertBucket": {"bucket": {"id": "b", "name": name, "project": project}}}
        elif "createRunFiles" in query:
            data = {"createRunFiles": {"runID": "b", "uploadHeaders": [], "files": []}}
        elif "RunResumeStatus" in query:
            data = {"model": {"bucket": None}}
        elif "viewer" in query:
            data = {"viewer": {"id": "v", "entity": "lab", "username": "lab"}}
        return self.reply({"data": data})

    def reply(self, value, status=200):
        body = json.dumps(value).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Service) as server:
        server.rows, server.run_ids, server.refuses_rows = [], set(), False
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def logged_in(port):
    return {"WANDB_API_KEY": "k" * 40, "WANDB_BASE_URL": f"http://127.0.0.1:{port}"}


@pytest.mark.full
def test_a_logged_in_user_logs_online_under_one_id(server, tmp_path):
    env = logged_in(server.server_port)
    out, _ = finish(start(*arguments_for(tmp_path, *SETTINGS), env=env))
    finish(start(f"resume={tmp_path}", "trainer.steps=8", env=env))
    run = Run(tmp_path)
    assert server.run_ids == {run.state["wandb_id"]}
    assert f"/lab/normscope/runs/{run.state['wandb_id']}" in out
    assert "wandb sync" not in out
    sent = {row["step"]: row["losses/total"] for row in server.rows if "losses/total" in row}
    assert sent == run.curve("losses/total")


@pytest.mark.full
def test_offline_mode_ignores_a_login(server, tmp_path):
    arguments = arguments_for(tmp_path, *SETTINGS, "logger.wandb.mode=offline")
    out, _ = finish(start(*arguments, env=logged_in(server.server_port)))
    assert "wandb sync" in out
    assert not server.run_ids


@pytest.mark.full
def test_a_dead_server_costs_a_warning_and_the_run_is_kept_offline(tmp_path):
    arguments = arguments_for(tmp_path, *SETTINGS, "logger.wandb.timeout=2")
    out, err = finish(start(*arguments, env=logged_in(harness.free_ports(1)[0])))
    assert "W&B cannot be reached" in err
    assert "Traceback" not in err
    assert "wandb sync" in out
    assert wandb_points(Run(tmp_path)) == set(jsonl_points(Run(tmp_path)))


@pytest.mark.full
def test_a_server_that_fails_during_the_run_does_not_hold_it_up(server, tmp_path):
    server.refuses_rows = True
    arguments = arguments_for(tmp_path, *SETTINGS, "logger.wandb.timeout=4")
    out, err = finish(start(*arguments, env=logged_in(server.server_port)))
    assert Run(tmp_path).state["status"] == "finished"
    assert "warning: W&B" in err
    assert "wandb sync" in out
