"""Depth, point clouds and trajectories for images, folders of frames and videos."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import count, groupby
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from PIL import Image

from normscope.data import accounting
from normscope.data.formats import IMAGE_SUFFIXES, VIDEO_SUFFIXES
from normscope.data.pictures import png_bytes
from normscope.errors import UserError
from normscope.families.depth.clips import Clip, Frame, remark_on_gaps
from normscope.families.depth.cuts import THUMBNAIL, with_gaps_at_cuts
from normscope.families.depth.datasets.cameras import Camera, Framing, framing_of
from normscope.families.depth.evaluation.tracks import tracks_of
from normscope.families.depth.footage import numbered_frames
from normscope.families.depth.fusion import Clouds
from normscope.families.depth.geometry.trajectories import kitti_text, tum_text
from normscope.families.depth.geometry.undistortion import as_pinhole, oversampled
from normscope.families.depth.geometry.warp import motion_matrix
from normscope.families.depth.input_cameras import InputCameras
from normscope.families.depth.refinement.focal_length import focal_factor
from normscope.families.depth.shots import Shot, refined_predictions
from normscope.families.depth.side_maps import without_map_files, without_maps
from normscope.families.depth.video_files import usable_video
from normscope.families.depth.videos import DepthVideo, track_plot
from normscope.families.depth.windows import Window, windows_of
from normscope.interface import Array, Arrays, Tensors
from normscope.serving.inputs import Photo, files_in, photos_in
from normscope.serving.ops import image_spec
from normscope.serving.outputs import depth_files, point_cloud
from normscope.serving.predictor import (
    Example,
    Fields,
    Files,
    Prediction,
    PredictionRequest,
    Predictor,
    Size,
)

log = logging.getLogger(__name__)

_Named = tuple[str, Fields, Shot]  # An example's name, its fields and its context.
_FOCAL_SNIPPETS = 16  # So many of a clip's are asked for its field of view.


class DepthPredictor(Predictor):
    """Numbered images in one folder are a clip, and any others stand alone."""

    takes = ("intrinsics", "field_of_view")
    kept_values: tuple[str, ...] = ("motions",)

    def __init__(
        self, data: Mapping[str, Any], stored: Mapping[str, Any], top: int, task: Any = None
    ) -> None:
        super().__init__(data, stored, top, task)
        self._length, height, width, _ = stored["batch"]["frames"]["shape"]
        self._size = (height, width)
        self._cameras = InputCameras(data, stored["sizes"].get("camera"), self._size)

    @classmethod
    def fits(cls, stored: Mapping[str, Any], task: Any) -> bool:
        return "frames" in stored["batch"]

    def examples(self, request: PredictionRequest) -> list[Example]:
        self._cameras.check(request)
        found = [
            path
            for source in request.sources
            for path in (_footage_files(source) if isinstance(source, Path) else [source])
        ]
        photos = photos_in([s for s in found if not _is_video(s)], request)
        shots: list[_Named] = []
        for _, group in groupby(photos, lambda p: getattr(p.source, "parent", None)):
            shots += self._of_photos(list(group), request)
        for video in (s for s in found if isinstance(s, Path) and _is_video(s)):
            shots += self._of_video(video, request)
        accounting.use("frames", len(shots))
        clouds = Clouds(len(shots))
        return [
            Example(name, fields, partial(self._load, shot), shot._replace(clouds=clouds))
            for name, fields, shot in shots
        ]

    def signature(self) -> dict[str, Any]:
        return {"frames": image_spec(self._length)}

    def preprocessor(self) -> Callable[[Tensors], Tensors]:
        return lambda raw: {"frames": self._cameras.as_pinhole(raw["frames"])}

    def values(self, outputs: Tensors, end_points: Tensors) -> Tensors:
        depth = 1 / outputs["disparity_0"][..., 0]
        return {"depth": depth, "motions": motion_matrix(outputs["pose"])}

    def refined(
        self, examples: Sequence[Example], predictions: Iterator[Prediction]
    ) -> Iterator[Prediction]:
        if not any(example.context.window for example in examples):
            return predictions
        return (
            replace(each, fields=each.fields | self.fields(each.example, each.values))
            for each in refined_predictions(examples, predictions)
        )

    def fields(self, example: Example, values: Mapping[str, Any]) -> Fields:
        fields: Fields = {"median_depth": float(np.median(values["depth"]))}
        if "corrected" in values:
            fields["corrected_share"] = float(values["corrected"].mean())
        return fields

    def files(self, example: Example, values: Mapping[str, Any]) -> Files:
        shot, depth = example.context, values["depth"]
        pixels, size = self._pixels(shot.photo.pixels, shot), shot.framing.size
        if shot.video:
            shot.video.add(pixels, depth, shot.framing.shown)
        files = depth_files(depth, size) | {".ply": point_cloud(depth, pixels, shot.camera.matrix)}
        if "corrected" in values:
            corrected = values["corrected"]
            mask = Image.fromarray(255 * corrected.astype(np.uint8))
            files[".corrected.png"] = png_bytes(mask.resize(size[::-1], Image.Resampling.NEAREST))
            if shot.window and shot.window.is_on_track:
                shot.clouds.add(shot.window, depth, pixels, corrected, shot.camera.matrix)
        if shot.camera.undistortion:  # The maps line up with this, and not with the input.
            picture = Image.fromarray(pixels).resize(size[::-1], Image.Resampling.BILINEAR)
            files[".undistorted.png"] = png_bytes(picture)
        return files

    def closing_files(self, examples: Sequence[Example], values: Sequence[Arrays]) -> Files:
        motions = {
            window: own["motions"].astype(float)
            for window, own in zip((e.context.window for e in examples), values, strict=True)
            if window
            and window.is_on_track
            and "motions" in own
            and np.isfinite(own["motions"]).all()
        }
        files: Files = {}
        clips = list(dict.fromkeys(id(window.clip) for window in motions))
        in_time = sorted(motions, key=lambda w: (clips.index(id(w.clip)), w.target.number))
        for track in tracks_of({window: motions[window] for window in in_time}):
            name = _unused(track.windows[0].clip.name, ".tum.txt", files)
            times = np.array([frame.time for frame in track.frames])
            files[f"{name}.tum.txt"] = tum_text(times, track.poses).encode()
            files[f"{name}.kitti.txt"] = kitti_text(track.poses).encode()
            files[f"{name}.track.png"] = track_plot(track.poses)
            if cloud := examples[0].context.clouds.fused(track):
                files[f"{name}.cloud.ply"] = cloud
        for video in dict.fromkeys(e.context.video for e in examples if e.context.video):
            files[_unused(video.name, ".depth.mp4", files) + ".depth.mp4"] = video.finish()
        return files

    def _of_photos(self, photos: Sequence[Photo], request: PredictionRequest) -> list[_Named]:
        paths = [photo.source for photo in photos if isinstance(photo.source, Path)]
        windows: dict[Path, Window] = {}
        if len(paths) >= self._length:
            try:
                name = paths[0].absolute().parent.name
                windows = self._windows(name, numbered_frames(paths), request)
            except UserError as error:
                log.info("These images are no clip, so they get no track: %s", error)
        shots, camera_of = [], cache(partial(self._cameras.of, request))
        for photo in photos:
            window = windows.get(photo.source) if isinstance(photo.source, Path) else None
            is_a_file = isinstance(photo.source, Path)
            framing = (
                framing_of([Path(photo.label)]) if is_a_file else Framing(photo.size, photo.size)
            )
            shot = Shot(photo, framing, camera_of(framing), window, clip=_clip_of(windows))
            shots.append((photo.name, Fields(image=photo.label), shot))
        return self._with_fitting_camera(shots, request)

    def _of_video(self, video: Path, request: PredictionRequest) -> list[_Named]:
        decoded = usable_video(
            video,
            oversampled(self._size) if self._cameras.may_distort(request) else self._size,
            skip_bad=request.skip_bad_images,
            option="--skip-bad-images",
            mirror=self.data.get("mirror_videos", True),
        )
        if decoded is None:
            return []
        frames, framing = decoded
        camera = self._cameras.of(request, framing)
        windows = self._windows(video.stem, frames, request)
        shots, film = [], DepthVideo(video.stem, [frame.time for frame in frames])
        for number, frame in enumerate(frames):
            name = f"{video.stem}_{number:06d}"
            window = windows.get(frame.path)
            shot = Shot(Photo(frame.path, name), framing, camera, window, film, _clip_of(windows))
            shots.append((name, Fields(image=str(video), seconds=frame.time), shot))
        return self._with_fitting_camera(shots, request)

    def _with_fitting_camera(self, shots: list[_Named], request: PredictionRequest) -> list[_Named]:
        """Refining relies on the field of view, so one that is only assumed gives way."""
        inner = [shot for *_, shot in shots if shot.window]
        if not (inner and request.refine) or request.intrinsics or inner[0].camera.undistortion:
            return shots
        some, matrix = inner[:: -(-len(inner) // _FOCAL_SNIPPETS)], inner[0].camera.matrix
        factor = focal_factor((self._load(shot)["frames"] for shot in some), matrix)
        if factor == 1:
            return shots
        zoom = np.diag([factor, factor, 1])
        found, given = (self._cameras.degrees_of(each) for each in (matrix @ zoom, matrix))
        text = "The frames of %s fit %.0f degrees across the image better than %.0f%s."
        name = next(shot.clip.name for shot in inner if shot.clip)
        if request.field_of_view:
            log.warning(text, name, found, given, ". Check --field-of-view, or leave it out")
            return shots
        log.info(text, name, found, given, ", so that is used")
        return [
            (own, fields, shot._replace(camera=Camera(shot.camera.matrix @ zoom)))
            for own, fields, shot in shots
        ]

    def _windows(
        self, name: str, frames: Sequence[Frame], request: PredictionRequest
    ) -> dict[Path, Window]:
        """At the spacing that the pose net was trained on."""
        remark_on_gaps(name, frames)
        step, last = self.data.get("frame_step", 1), frames[-1]
        if request.refine:
            photos = (Photo(frame.path, name, request.bit_depth) for frame in frames)
            frames = with_gaps_at_cuts(frames, (photo.pixels(THUMBNAIL) for photo in photos), step)
            if cuts := (frames[-1].number - last.number) // step:
                log.info("%s has %d scenes, and each gets a track of its own.", name, cuts + 1)
        clip = Clip(name, frames, self._size, np.eye(3))
        cut = windows_of(clip, self._length, step, overlapping=True)
        return {window.target.path: window for window in cut}

    def _pixels(self, read: Callable[[Size], Array], shot: Shot) -> Array:
        return as_pinhole(read, self._size, shot.camera.undistortion)

    def _load(self, shot: Shot) -> Arrays:
        if shot.window is None:  # Depth needs only the middle frame.
            return {"frames": np.array([self._pixels(shot.photo.pixels, shot)] * self._length)}
        photos = (replace(shot.photo, source=frame.path) for frame in shot.window.frames)
        return {"frames": np.array([self._pixels(photo.pixels, shot) for photo in photos])}


class LayeredPredictor(DepthPredictor):
    """The layers come from one image. The model's other view gets the same, and is ignored."""

    kept_values = ()

    def signature(self) -> dict[str, Any]:
        return {"image": image_spec()}

    def preprocessor(self) -> Callable[[Tensors], Tensors]:
        def preprocess(raw: Tensors) -> Tensors:
            image = self._cameras.as_pinhole(raw["image"])
            leading = tf.shape(image)[:1]
            still = {
                "intrinsics": tf.eye(3, batch_shape=leading),
                "motion": tf.eye(4, batch_shape=leading),
            }
            return {"frames": tf.stack([image, image], axis=1), **still}

        return preprocess

    def values(self, outputs: Tensors, end_points: Tensors) -> Tensors:
        depths = 1 / outputs["disparities"][:, 0, ..., 0]
        colours = outputs["colours"][:, 0]
        return {"depth": tf.reduce_min(depths, 1), "layer_depths": depths, "layer_colours": colours}

    def files(self, example: Example, values: Mapping[str, Any]) -> Files:
        files = super().files(example, values)
        for index, depth in enumerate(values["layer_depths"]):
            colours = np.rint(255 * np.nan_to_num(values["layer_colours"][index])).astype(np.uint8)
            files[f".layer{index}.png"] = png_bytes(colours)
            files[f".layer{index}.depth.png"] = depth_files(depth, self._size)[".depth.png"]
        return files

    def _windows(
        self, name: str, frames: Sequence[Frame], request: PredictionRequest
    ) -> dict[Path, Window]:
        return {}

    def _load(self, shot: Shot) -> Arrays:
        still = {"intrinsics": np.eye(3, dtype=np.float32), "motion": np.eye(4, dtype=np.float32)}
        return super()._load(shot) | still


def _footage_files(source: Path) -> list[Path]:
    """Without the depth maps and masks that lie beside the frames in a folder."""
    files = files_in(source, (*IMAGE_SUFFIXES, *VIDEO_SUFFIXES))
    if files == [source]:
        return files
    clips: dict[Path, list[Path]] = defaultdict(list)
    for file in files:
        clips[file if _is_video(file) else file.parent].append(file)
    together = defaultdict(list)  # Each folder's own images, its videos and its subfolders.
    for clip in clips:
        together[source if clip == source else clip.parent].append(clip)
    kept = [clip for group in together.values() for clip in without_maps(group)]
    return [file for clip in kept for file in without_map_files(clips[clip])]


def _clip_of(windows: Mapping[Path, Window]) -> Clip | None:
    return next((window.clip for window in windows.values()), None)


def _unused(name: str, ending: str, files: Files) -> str:
    """`name`, or else `name-2` and so on."""
    names = (name if number == 1 else f"{name}-{number}" for number in count(1))
    return next(option for option in names if option + ending not in files)


def _is_video(source: Path | Array) -> bool:
    return isinstance(source, Path) and source.suffix.lower() in VIDEO_SUFFIXES
