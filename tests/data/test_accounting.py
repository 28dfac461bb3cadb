"""Every file, frame, class and question is used, or left out with a count and a reason."""

import json
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import harness
from normscope.config.components import build
from normscope.data import accounting

WHOLE = ("data.validation_fraction=0", "data.test_fraction=0", "data.image_size=16")
# What may lie where an image is expected.
KINDS = st.sampled_from(["png"] * 4 + ["jpg", "cut", "heic", "txt"])


def save(folder, name, kind="png", shape=(24, 32, 3)):
    path = folder / f"{name}.{'png' if kind == 'cut' else kind}"
    path.parent.mkdir(parents=True, exist_ok=True)
    if kind in ("png", "jpg"):
        noise = np.random.default_rng(list(f"{folder.name}{name}".encode()))
        Image.fromarray(noise.integers(256, size=shape, dtype="u1")).save(path)
    else:
        path.write_text(f"\x89PNG {name}")
    return path


def account_of(config, **changes):
    with accounting.taking_account() as account:
        data = build("data", config | changes)
        data.add_to_account()
    return data, account.as_json()


def config_of(*overrides):
    return harness.compose("model=constant", *WHOLE, *overrides, with_inputs=False).data


def left_out(account, what):
    return sum(entry["count"] for entry in account["left_out"] if entry["what"] == what)


def remarks(account):
    return {entry["remark"]: entry["count"] for entry in account["remarks"]}


def assert_files_add_up(account, root, used, missing=0):
    on_disk = sum(path.is_file() for path in root.rglob("*"))
    assert account["used"]["files"] == used
    assert sum(entry["files"] for entry in account["left_out"]) == on_disk - used + missing
    assert all(entry["reason"] and entry["example"] for entry in account["left_out"])


def is_good(kind):
    return kind in ("png", "jpg")


@pytest.fixture(scope="module")
def configs():
    skipping = "data.skip_bad_images=true"
    return {
        "pairs": config_of("data=image_folder", "data.task=pairs", skipping),
        "questions": config_of("data=vqa_table", skipping),
        "frames": config_of("data=video", "data.task=snippets", "data.field_of_view=60", skipping),
        "targets": config_of(
            "data=paired_folders", "data.task=rgb2depth", "data.units_per_metre=10", skipping
        ),
    }


@settings(max_examples=20)
@given(st.lists(st.lists(KINDS, min_size=1, max_size=3), max_size=4), st.lists(KINDS, max_size=2))
def test_classes_add_up(configs, classes, loose):
    classes = [["png", "png"], ["png", "jpg"], *classes]
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        for label, kinds in enumerate(classes):
            for number, kind in enumerate(kinds):
                save(root / f"class{label}", number, kind)
        for number, kind in enumerate(loose):
            save(root, number, kind)
        data, account = account_of(configs["pairs"], root=name)
        kept = [count for kinds in classes if (count := sum(map(is_good, kinds))) >= 2]
        assert len(data.splits["train"]) == sum(kept)
        assert account["used"]["classes"] == len(kept)
        assert left_out(account, "classes") == len(classes) - len(kept)
        assert_files_add_up(account, root, sum(kept))


@settings(max_examples=20)
@given(st.lists(st.tuples(st.sampled_from(["png", "cut", "heic", None]), st.integers(0, 3))))
def test_questions_add_up(configs, images):
    images = [("png", 2), *images[:6]]
    with tempfile.TemporaryDirectory() as name:
        root, rows = Path(name), ["image,question,answer"]
        for number, (kind, asked) in enumerate(images):
            path = save(root, number, kind) if kind else root / f"{number}.png"
            rows += [f"{path.name},the same question,yes"] * asked
        (root / "table.csv").write_text("\n".join(rows))
        data, account = account_of(configs["questions"], root=str(root / "table.csv"))
        kept = [asked for kind, asked in images if kind == "png" and asked]
        assert len(data.splits["train"]) == account["used"]["questions"] == sum(kept)
        assert left_out(account, "questions") == len(rows) - 1 - sum(kept)
        missing = sum(1 for kind, asked in images if asked and not kind)
        assert_files_add_up(account, root, len(kept) + 1, missing)


@settings(max_examples=20)
@given(st.lists(st.sampled_from(["png"] * 4 + ["cut", "heic"]), max_size=5))
def test_frames_add_up(configs, tail):
    kinds = ["png"] * 8 + tail
    with tempfile.TemporaryDirectory() as name:
        for number, kind in enumerate(kinds):
            save(Path(name), number, kind)
        data, account = account_of(configs["frames"], root=name)
        starts = [n for n in range(len(kinds)) if kinds[n : n + 3] == ["png"] * 3]
        used = {start + offset for start in starts for offset in range(3)}
        assert (len(data.splits["train"]), account["used"]["frames"]) == (len(starts), len(used))
        assert left_out(account, "frames") == len(kinds) - kinds.count("heic") - len(used)
        assert_files_add_up(account, Path(name), len(used))


@settings(max_examples=20)
@given(st.lists(st.tuples(*[st.sampled_from(["png", "png", "cut", "heic"])] * 2), max_size=5))
def test_views_add_up(configs, pairs):
    pairs = [("png", "png"), *pairs]
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        for number, (image, target) in enumerate(pairs):
            save(root / "rgb", number, image)
            save(root / "depth", number, target, shape=(6, 8) if number else (48, 64))
        data, account = account_of(configs["targets"], root=name)
        whole = pairs.count(("png", "png"))
        assert len(data.splits["train"]) == account["used"]["views"] == whole
        assert not account["remarks"]
        missing = sum(image != "heic" and target == "heic" for image, target in pairs)
        assert_files_add_up(account, root, 2 * whole, missing)


def test_a_run_says_what_it_left_out_before_its_first_step_and_in_data_json(
    tmp_path, train, caplog
):
    for label in range(5):
        for number in range(1 if label > 1 else 4):
            save(tmp_path / "faces" / f"person{label}", number)
    save(tmp_path / "faces" / "person0", "phone", "heic")
    data = ("data=image_folder", f"data.root={tmp_path}/faces", *WHOLE)
    model = (*harness.BRIEF, *harness.FEWER_LAYERS["siamese"], "model=siamese", "collections=none")
    run = train(*model, *data, "trainer.steps=1")
    assert "Left out: 3 classes (3 files) with fewer than 2 images, such as person2" in caplog.text
    assert "Left out: 1 file in a format that is not read (.heic), such as /" in caplog.text
    stored = json.loads((run.path / "data.json").read_text())["account"]
    assert (stored["used"], left_out(stored, "classes")) == ({"files": 8, "classes": 2}, 3)

    import normscope

    model = normscope.load(run.path)
    assert len(model.predict(tmp_path / "faces", output=tmp_path / "out")) == 11
    stored = json.loads((tmp_path / "out" / "data.json").read_text())["account"]
    assert (stored["used"], left_out(stored, "files")) == ({"files": 11}, 1)


@pytest.mark.parametrize("cached", [True, False])
def test_images_that_read_as_black_or_in_part_are_named_on_every_launch(tmp_path, cached):
    noise = np.random.default_rng(0).integers(4096, size=(24, 32))
    (tmp_path / "a").mkdir()
    Image.fromarray(np.where(noise > 4090, 65535, noise).astype("u2")).save(
        tmp_path / "a" / "twelve_bits.png"
    )
    Image.fromarray((16 * noise).astype("u2")).save(tmp_path / "a" / "sixteen_bits.png")
    Image.fromarray((noise % 2).astype("u1")).save(tmp_path / "a" / "one_bit.png")
    Image.fromarray((16 * noise - 1000).astype("i4")).save(tmp_path / "a" / "signed.tif")
    Image.fromarray(np.eye(800, dtype="u1") * 255).save(tmp_path / "a" / "thin_line.png")
    page = Image.open(save(tmp_path / "b", "photo"))
    page.save(tmp_path / "b" / "stack.tif", save_all=True, append_images=[page])
    config = config_of("data=image_folder", "data.task=classification", f"data.cache={cached}")
    for _ in range(2):
        found = account_of(config, root=str(tmp_path), bit_depth=16)[1]["remarks"]
        assert {Path(entry["example"]).stem: entry["count"] for entry in found} == dict.fromkeys(
            ["one_bit", "signed", "twelve_bits", "stack"], 1
        )


def test_a_target_of_another_shape_than_its_image_is_named(tmp_path, configs):
    for number, shape in enumerate([(12, 16), (24, 24), (32, 24), (25, 33)]):
        save(tmp_path / "rgb", number)
        save(tmp_path / "depth", number, shape=shape)
    (remark,) = account_of(configs["targets"], root=str(tmp_path))[1]["remarks"]
    assert (remark["count"], remark["example"]) == (2, str(tmp_path / "depth" / "1.png"))
    assert "aspect ratio" in remark["remark"]


def test_questions_that_the_vocabulary_cuts_off_are_counted(tmp_path, configs):
    save(tmp_path, 0)
    rows = ["image,question,answer", "0.png,a b c d,yes", "0.png,a b c,yes", "0.png,a,rare"]
    (tmp_path / "table.csv").write_text("\n".join(rows))
    settings = {"root": str(tmp_path / "table.csv"), "max_question_length": 3, "max_answers": 1}
    assert remarks(account_of(configs["questions"], **settings)[1]) == {
        "cut to data.max_question_length=3": 1,
        "in training with no answer that the model can give": 1,
    }


def test_past_the_limit_unused_folders_are_counted_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(accounting, "_MOST_UNUSED_FILES", 1)
    for folder in "abc":
        paths = [save(tmp_path / folder, number, "txt") for number in range(2)]
    (tmp_path / "c" / "loop").symlink_to(tmp_path)
    with accounting.taking_account() as account:
        accounting.look_through(tmp_path)
        accounting.use_files([save(tmp_path / "a", "used"), paths[0]])
    described = account.as_json()
    assert described["used"] == {"files": 2}
    assert left_out(described, "files") + 2 * left_out(described, "folders") == 5


def test_without_an_account_a_report_is_a_warning(caplog):
    accounting.leave_out("frames", "that are blurred", ["clip/1", "clip/2"])
    assert "2 frames that are blurred, such as clip/1" in caplog.text
