"""A new run stores the commit and the pixel statistics that its pretrained models came with."""

import hashlib
import json
import shutil
import threading
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
import yaml
from huggingface_hub import constants

import harness
from backbones.test_transformers import FOLDER, SMALL_VQA, THEIRS, loaded, tiny_image, tiny_text
from data.test_bit_depth import write_set
from normscope import UserError
from normscope.training.setup import resolve_pretrained

OLD, NEW = "a" * 40, "b" * 40
STATISTICS = {"image_mean": [0.1, 0.2, 0.3], "image_std": [0.4, 0.5, 0.6]}


class Hub(BaseHTTPRequestHandler):
    """Serves the server's `folder`. Its main branch moves on after its first download."""

    def do_HEAD(self):
        _, _, model, _, revision, name = self.path.split("/")
        commit = {"main": self.server.main, "v1": OLD}.get(revision, revision)
        self.server.commits.append(commit)
        path = self.server.folder / model / name
        body = path.read_bytes() if path.exists() else b""
        self.send_response(200 if body else 404)
        self.send_header("X-Repo-Commit", commit)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", hashlib.sha256(body).hexdigest())
        if not body:
            self.send_header("X-Error-Code", "EntryNotFound")
        self.end_headers()
        return body

    def do_GET(self):
        body = self.do_HEAD()
        self.server.main = NEW if "/main/" in self.path else self.server.main
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def models(tmp_path):
    return shutil.copytree(FOLDER, tmp_path / "models")


@pytest.fixture
def hub(models, tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.folder, server.main, server.commits = models, OLD, []
        address = f"http://127.0.0.1:{server.server_port}"
        template = address + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def unstated(style, weights):
    keys = [key for key in tiny_image(style) if "pixel_" not in key and "weights=" not in key]
    return (*keys, f"model.backbone.weights={weights}")


@cache
def composed(*overrides):
    return harness.compose("model=vqa_attention", *overrides)


def resolved(*overrides):
    config = composed(*overrides).model_copy(deep=True)
    resolve_pretrained(config)
    return config.model["backbone"]


@pytest.mark.parametrize(
    ("style", "content", "scaled"),
    [
        ("vit", STATISTICS, lambda x: (x / 255 - [0.1, 0.2, 0.3]) / [0.4, 0.5, 0.6]),
        ("dinov2", STATISTICS | {"do_normalize": False}, lambda x: x / 255),
        ("dinov2", {"do_rescale": False, "image_mean": 99, "image_std": 9}, lambda x: (x - 99) / 9),
        (
            "vit",
            {"rescale_factor": 1 / 127.5, "image_mean": 1, "image_std": 1},
            lambda x: x / 127.5 - 1,
        ),
    ],
)
def test_pixels_are_scaled_as_the_model_s_own_file_says(models, style, content, scaled):
    (models / style / "preprocessor_config.json").write_text(json.dumps(content))
    image = THEIRS[f"{style}/image"].astype(float)
    encoder = loaded("backbone", unstated(style, models / style), image)
    (_, patches), *_ = encoder.stages(image.astype(np.float32), False)
    np.testing.assert_allclose(patches, encoder.patches(scaled(image)), atol=1e-4)


def test_stated_statistics_go_first_and_a_wrong_file_is_refused(models):
    path, overrides = models / "vit" / "preprocessor_config.json", unstated("vit", models / "vit")
    path.write_text(json.dumps(STATISTICS))
    found = resolved(*overrides, "model.backbone.pixel_mean=[0.5,0.5,0.5]")
    assert (found["pixel_mean"], found["pixel_std"]) == ([0.5] * 3, STATISTICS["image_std"])
    path.write_text(json.dumps({"image_std": [0, 1, 1]}))
    with pytest.raises(UserError, match=r"preprocessor_config.json, image_std.*set model.backbone"):
        resolved(*overrides)


def test_a_tag_is_resolved_also_offline_and_a_branch_anew_for_each_run(hub, monkeypatch):
    tagged = resolved(*unstated("dinov2", "lab/dinov2@v1"))
    assert tagged["weights"] == f"lab/dinov2@{OLD}"
    assert tagged["pixel_mean"] == [0.485, 0.456, 0.406]  # It has no file of its own.
    (hub.folder / "vit").rename(hub.folder / "resnet101.a1_in1k")
    assert [resolved("backbone=resnet101")["commit"] for _ in range(2)] == [OLD, NEW]
    assert resolved("backbone=resnet101", "model.backbone.commit=v1")["commit"] == OLD
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert resolved(*unstated("dinov2", "lab/dinov2@v1")) == tagged


@pytest.mark.full
def test_a_run_keeps_one_commit_for_its_weights_and_its_tokenizer(hub, train, tmp_path):
    (hub.folder / "vit" / "preprocessor_config.json").write_text(json.dumps(STATISTICS))
    text = (*tiny_text()[:-1], "model.text_encoder.weights=lab/bert@main")
    write_set(tmp_path / "set", 16)
    data = ("data=vqa_table", f"data.root={tmp_path / 'set/table.csv'}", "data.test_fraction=0")
    brief = ("trainer.steps=1", "data.validation_fraction=0", "hardware.eager=true")
    settings = (*SMALL_VQA, *unstated("vit", "lab/vit@v1"), *text, *data, *brief)
    run = train(*settings)
    config = yaml.safe_load((run.path / "config.yaml").read_text())
    backbone, encoder = (config["model"][part] for part in ("backbone", "text_encoder"))
    assert encoder["weights"] == config["data"]["tokenizer"] == f"lab/bert@{OLD}"
    assert (backbone["weights"], backbone["pixel_std"]) == (f"lab/vit@{OLD}", [0.4, 0.5, 0.6])
    assert set(hub.commits) == {OLD}
    harness.resume(run, *settings)  # The first command may be repeated.
