"""Footage as users have it: changing rates, cut files, and depth beside colour."""

import json
import os
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

import harness
import normscope
from normscope.config.components import build
from normscope.data.accounting import taking_account
from normscope.errors import UserError
from normscope.families.depth.clips import numbered
from normscope.families.depth.side_maps import maps_among
from normscope.families.depth.video_files import video_frames
from normscope.runs import migrate

NOISE = np.random.default_rng(0).integers(256, size=(100, 48, 64, 3), dtype="u1")
SLIDING = [np.roll(NOISE[0], step, axis=1) for step in range(40)]  # An encoder predicts these.
WHOLE = ("data.validation_fraction=0", "data.test_fraction=0")
VIEW = "data.field_of_view=60"


def config_of(root, *overrides):
    chosen = ("model=depth_pose", "data=video", f"data.root={root}", "data.image_size=16")
    return harness.compose(*chosen, *overrides).model_dump()


def opened(root, *overrides):
    config = config_of(root, *overrides)["data"]
    with taking_account() as account:
        data = build("data", config)
    return data, account.as_json()


def film(path, ticks, codec="libx264", sound_seconds=0, frames=NOISE):
    """`ticks` are sixtieths of a second."""
    with av.open(path, "w") as video:
        stream = video.add_stream(codec, 60, width=64, height=48)
        sound = video.add_stream("pcm_s16le", 8000, layout="mono") if sound_seconds else None
        for pixels, tick in zip(frames, ticks, strict=False):
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            frame.pts, frame.time_base = int(tick), Fraction(1, 60)
            video.mux(stream.encode(frame))
        video.mux(stream.encode())
        if sound:
            silence = np.zeros((1, 8000 * sound_seconds), np.int16)
            samples = av.AudioFrame.from_ndarray(silence, "s16", "mono")
            samples.sample_rate = 8000
            video.mux([*sound.encode(samples), *sound.encode()])
    return path


def save_frames(folder, frames):
    folder.mkdir(parents=True)
    for number, frame in enumerate(frames):
        Image.fromarray(frame).save(folder / f"{number:03}.png")


@pytest.mark.parametrize(
    ("steps", "gaps"),
    [
        ([1] * 46 + [2] * 33, []),
        ([4] * 6 + [1] * 40, []),
        ([1] * 20 + [2] * 6 + [1] * 20, []),
        ([1] * 20 + [2] + [1] * 20 + [2] * 20 + [4] + [2] * 9, [20, 61]),
        ([1] * 10 + [2] + [1] * 10 + [2] * 40, [10]),  # A lost frame as long as the usual step.
        ([1, 1, 3, 1], [2]),
    ],
)
def test_a_change_of_rate_is_no_gap_and_a_lost_frame_is(steps, gaps):
    assert np.flatnonzero(np.diff(numbered(np.cumsum([0, *steps]))) > 1).tolist() == gaps


def test_a_slowing_video_keeps_all_its_snippets(tmp_path):
    video = film(tmp_path / "walk.mp4", np.cumsum([0] + [1] * 46 + [2] * 33))
    data, account = opened(video, VIEW)
    assert (sum(map(len, data.splits.values())), len(data.splits)) == (74, 3)
    assert account["used"] == {"files": 1, "frames": 80}
    assert not account["left_out"] + account["remarks"]


@pytest.mark.parametrize(("name", "codec"), [("a.mkv", "libx264"), ("a.avi", "mpeg4")])
def test_the_frames_that_a_cut_video_lacks_are_counted(tmp_path, name, codec):
    video = film(tmp_path / name, range(60), codec)
    assert not opened(video, VIEW, *WHOLE)[1]["left_out"]
    video.write_bytes(video.read_bytes()[: video.stat().st_size * 6 // 10])
    account = opened(video, VIEW, *WHOLE)[1]
    (lost,) = account["left_out"]
    assert "ends before" in lost["reason"] and 15 < lost["count"] < 40
    assert abs(account["used"]["frames"] + lost["count"] - 60) <= 3  # Frames come out of order.


def test_frames_that_are_stored_out_of_order_leave_no_gaps(tmp_path):
    account = opened(film(tmp_path / "a.avi", range(40), frames=SLIDING), VIEW, *WHOLE)[1]
    assert account["used"] == {"files": 1, "frames": 40}
    assert not account["left_out"] + account["remarks"]


def test_a_frame_that_was_zeroed_in_the_cache_is_decoded_again(tmp_path, monkeypatch):
    video = film(tmp_path / "a.mp4", range(5))
    frame = video_frames(video, (16, 16)).frames[2].path
    whole, stat, lstat = frame.read_bytes(), frame.lstat(), os.lstat
    # As after a crash, the file keeps its size and its times.
    monkeypatch.setattr(os, "lstat", lambda p, **k: stat if p == str(frame) else lstat(p, **k))
    frame.write_bytes(bytes(len(whole)))
    assert video_frames(video, (16, 16)).frames[2].path.read_bytes() == whole


def test_a_tum_sequence_may_slow_down_except_in_a_released_run(tmp_path):
    save_frames(tmp_path / "rgb", NOISE[:30])
    times = np.cumsum([1] * 20 + [2] * 10) / 30
    (tmp_path / "rgb.txt").write_text("".join(f"{t} rgb/{n:03}.png\n" for n, t in enumerate(times)))
    config = config_of(tmp_path, "data=tum_rgbd", "data.intrinsics=[50,50,32,24]", *WHOLE)
    assert len(build("data", config["data"]).splits["train"]) == 28
    del config["data"]["plain_reading"]
    assert len(build("data", migrate.config(config, 1)["data"]).splits["train"]) == 18


def test_an_unusual_camera_file_of_a_tum_sequence_is_remarked_on_once(tmp_path):
    save_frames(tmp_path / "rgb", NOISE[:4])
    (tmp_path / "rgb.txt").write_text("".join(f"{n} rgb/{n:03}.png\n" for n in range(4)))
    (camera := tmp_path / "camera.json").write_text('{"K": [50, 0, 10, 0, 50, 24, 0, 0, 1]}')
    _, account = opened(tmp_path, "data=tum_rgbd", f"data.intrinsics={camera}", *WHOLE)
    assert [(remark["what"], remark["count"]) for remark in account["remarks"]] == [("cameras", 1)]


def test_predict_takes_the_frames_without_the_maps_below_or_among_them(tmp_path):
    save_frames(tmp_path / "scene", NOISE[:3])
    save_frames(tmp_path / "scene" / "d", NOISE[:3, ..., 0] * np.uint16(200))
    Image.fromarray(NOISE[0]).save(tmp_path / "scene" / "000.mask.png")
    (tmp_path / "scene" / "cut.mp4").touch()
    model = normscope.load(harness.ROOT / "tests" / "released" / "runs" / "depth")
    found = model.predict(tmp_path / "scene", skip_bad_images=True)
    assert [prediction.example.name for prediction in found] == ["000", "001", "002"]
    assert sum(entry["files"] for entry in model.account.as_json()["left_out"]) == 5


def test_sound_that_outlasts_the_picture_is_no_early_end(tmp_path):
    assert not opened(film(tmp_path / "a.mkv", range(20), sound_seconds=2), VIEW, *WHOLE)[1][
        "left_out"
    ]


@pytest.mark.parametrize("content", [b"", b"\0", b"no video" * 100])
def test_a_bad_video_is_named_or_skipped(tmp_path, content):
    film(tmp_path / "good.mp4", range(10))
    (tmp_path / "bad.mp4").write_bytes(content)
    with pytest.raises(UserError, match=r"bad\.mp4 .*data.skip_bad_images=true") as refusal:
        opened(tmp_path, VIEW)
    assert "NORMSCOPE_CACHE" not in str(refusal.value)
    data, account = opened(tmp_path, VIEW, *WHOLE, "data.skip_bad_images=true")
    assert (len(data.splits["train"]), data.skipped_files) == (8, [tmp_path / "bad.mp4"])
    assert [entry["example"] for entry in account["left_out"]] == [str(tmp_path / "bad.mp4")]


def test_depth_beside_colour_is_no_clip_except_in_a_released_run(tmp_path):
    save_frames(tmp_path / "rgb", NOISE[:12])
    save_frames(tmp_path / "depth", NOISE[:12, ..., 0] * np.uint16(200))
    data, account = opened(tmp_path, VIEW, *WHOLE)
    (entry,) = account["left_out"]
    assert (len(data.splits["train"]), entry["example"], entry["files"]) == (
        10,
        f"{tmp_path}/depth/",
        12,
    )
    released = config_of(tmp_path, VIEW, *WHOLE)
    del released["data"]["plain_reading"]
    assert len(build("data", migrate.config(released, 1)["data"]).splits["train"]) == 20


@pytest.mark.parametrize(
    ("names", "maps"),
    [
        (["color", "DepthMaps", "masks"], ["DepthMaps", "masks"]),
        (["rgb.mp4", "depth.mp4"], ["depth.mp4"]),
        (["walk.mp4", "walk_depth.mp4"], ["walk_depth.mp4"]),
        (["fast.mp4", "normal_speed.mp4"], []),
        (["walk_fast.mp4", "walk_normal.mp4", "seg1.mp4"], []),
        (["rgb.mp4", "depth_colormap.mp4"], ["depth_colormap.mp4"]),
        (["rgb", "normal", "aligned_depth_to_color"], ["normal", "aligned_depth_to_color"]),
        (["depth1", "depth2"], []),
    ],
)
def test_maps_in_colour_are_known_by_their_names(tmp_path, names, maps):
    for name in names:
        if "." not in name:
            save_frames(tmp_path / name, NOISE[:2])
    assert [path.name for path in maps_among([tmp_path / name for name in names])] == maps


@pytest.mark.parametrize("centre", ["24.3,24", "32,40.8", "64,48", "21.3,16"])
def test_an_off_centre_principal_point_is_used_with_a_warning(tmp_path, centre):
    save_frames(tmp_path / "clip", NOISE[:4])
    data, account = opened(tmp_path / "clip", f"data.intrinsics=[50,50,{centre}]", *WHOLE)
    assert "principal point" in account["remarks"][0]["remark"]
    assert data.windows["train"][0].clip.intrinsics[:2, 2].tolist() == json.loads(f"[{centre}]")
