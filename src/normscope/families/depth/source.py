"""From clips to splits of snippets, or of pairs with a known motion."""

import logging
from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from normscope.data.batches import stacked
from normscope.data.cache import digest
from normscope.data.cached_rows import CachedRows
from normscope.data.files_as_rows import FileRows
from normscope.data.fingerprints import content_digest, digest_of_present, warn_of_shared_images
from normscope.data.images import (
    DECODING_VERSION,
    cached_features,
    find_bit_depth,
    image_remarks,
    image_size_of,
    read_image,
    size_on_disk,
)
from normscope.errors import UserError, some_of
from normscope.families.depth.clips import Clip, Splits
from normscope.families.depth.evaluation.eigen import Protocol
from normscope.families.depth.evaluation.refined import RefiningScorer
from normscope.families.depth.evaluation.scorers import PairScorer, SnippetScorer
from normscope.families.depth.geometry.intrinsics import MIRROR, flipped, resized, zoomed
from normscope.families.depth.geometry.undistortion import as_pinhole
from normscope.families.depth.pictures import draw_pair, draw_snippet
from normscope.families.depth.windows import Window, account_for_frames, windows_of
from normscope.interface import Array, Arrays, DataSource, FrozenEncoder, Sample, Scorer, Split

log = logging.getLogger(__name__)

View = tuple[int, int, bool]  # A frame's row in the pixels, its tile, and whether it is mirrored.


class ClipData(DataSource):
    """A batch has `frames` [batch, length, height, width, 3] in time order, and their `intrinsics`.

    A posed pair also has the `motion` from its first frame into its second. A snippet may have
    the cached `features` of its middle frame.
    """

    def __init__(
        self,
        clips: Splits,
        *,
        task: str,
        image_size: Sequence[int],
        snippet_length: int,
        frame_step: int,
        zoom: float,
        flip: bool,
        cache: bool,
        refine: bool | None = None,
        max_depth: float = 80.0,
        garg_crop: bool = False,
        skip_bad_images: bool = False,
        bit_depth: int | None = None,
        skipped: Sequence[Path] = (),  # The bad files that the clips' reader has left out.
    ) -> None:
        self._size, self._posed = image_size_of(image_size), task == "posed_pairs"
        self._length = 2 if self._posed else snippet_length
        self._zoom, self._flip, self._protocol = zoom, flip, Protocol(max_depth, garg_crop)
        if refine and self._posed:
            raise UserError(
                "data.refine is true, but only snippets are refined, and data.task is "
                "posed_pairs. Leave data.refine out."
            )
        self._final_kind = SnippetScorer if refine is False else RefiningScorer
        self.windows = self._windows(clips, frame_step)
        used = [(w.clip, f) for split in self.windows.values() for w in split for f in w.frames]
        owners = {frame.path: clip for clip, frame in used}
        self._rows = {path: row for row, path in enumerate(owners)}
        content = digest_of_present(list(owners))
        self.bit_depth = bit_depth or find_bit_depth(list(owners), content)
        lenses = [asdict(clip.undistortion) for clip in self._clips() if clip.undistortion]
        self._pixels = FileRows(
            list(owners),
            lambda path: self._read(path, owners[path]),
            [
                content,
                self._size,
                used[0][0].tiles,
                "frames",
                self.bit_depth,
                DECODING_VERSION,
                *lenses,
            ],
            "frames",
            cached=cache,
            skip_bad=skip_bad_images,
            inspect=lambda path, pixels: image_remarks(path, pixels, self.bit_depth),
        )
        self.skipped_files = [*self._pixels.skipped.values(), *skipped]
        bad = set(self._pixels.skipped.values())
        if bad:  # Each leaves a gap in its clip.
            sound = {
                split: [c.only(f for f in c.frames if f.path not in bad) for c in members]
                for split, members in clips.items()
            }
            self.windows = self._windows(sound, frame_step)
        account_for_frames(clips, self.windows, bad, frame_step)
        # A drive that is trained on and then scored on its scans reports that itself.
        train, test = (
            [w.target.path for w in self.windows.get(split, ()) if w.is_unseen]
            for split in ("train", "test")
        )
        warn_of_shared_images(train, test)
        self.splits = {name: _Windows(self, windows) for name, windows in self.windows.items()}
        self.fingerprint = digest(content, self._arrangement(), *(own["lens"] for own in lenses))
        self._scorers: dict[str, SnippetScorer] = {}
        self._features: CachedRows | None = None
        self._feature_rows: dict[View, int] = {}

    def scorer(self, split: str) -> Scorer:
        return self._new_scorer(split, SnippetScorer)

    def final_scorer(self, split: str) -> Scorer:
        return self._new_scorer(split, self._final_kind)

    def _new_scorer(self, split: str, kind: type[SnippetScorer]) -> Scorer:
        if self._posed:
            return PairScorer(self.windows[split], self._protocol)
        # The baseline is the mean motion of the training clips, if they have poses.
        usual = self.windows.get("train", ())
        self._scorers[split] = kind(self.windows[split], usual, self._protocol, split)
        return self._scorers[split]

    def sizes(self) -> dict[str, Any]:
        """With the `camera` at the model's size, if all clips were filmed with about the same."""
        clips = self._clips()
        matrices = np.array([resized(clip.intrinsics, clip.size, self._size) for clip in clips])
        typical, sizes = np.median(matrices, axis=0), {"num_sources": self._length - 1}
        if not np.allclose(matrices, typical, rtol=0.1):
            return sizes
        heights, widths = np.transpose([clip.filmed or clip.size for clip in clips])
        camera = {"intrinsics": typical.tolist(), "aspect": float(np.median(widths / heights))}
        lens = clips[0].undistortion
        return sizes | {"camera": camera | ({"undistortion": asdict(lens)} if lens else {})}

    def precompute(self, encoder: FrozenEncoder) -> None:
        if self._posed or not encoder.has_one_scale:
            return
        if self._zoom > 1:
            log.info(
                "The frozen backbone runs at every step, because the frames are zoomed. "
                "data.zoom=1 would cache its features."
            )
            return
        windows = chain.from_iterable(self.windows.values())
        sides = (False, True) if self._flip else (False,)
        views = list(dict.fromkeys(self._view(w, side) for w in windows for side in sides))

        def take(rows: Array) -> Array:
            return np.array([self._image(*views[row]) for row in rows])

        key = digest(self._pixels.key, views, encoder.key)
        self._features = cached_features(encoder, key, take, len(views))
        self._feature_rows = {view: row for row, view in enumerate(views)}

    def samples(
        self, split: str, indices: Array, outputs: Arrays, end_points: Arrays
    ) -> list[Sample]:
        windows = [self.windows[split][index] for index in indices]
        batch, samples = self.splits[split].load(indices, None), []
        for row, window in enumerate(windows):
            own = [{key: v[row : row + 1] for key, v in part.items()} for part in (batch, outputs)]
            if self._posed:
                samples.append(draw_pair(window.name, own[0], own[1]))
            else:
                scorer = self._scorers.get(split)
                track = scorer.track_of(window) if scorer else None
                refined = scorer.view_of(window) if isinstance(scorer, RefiningScorer) else None
                samples.append(draw_snippet(window.name, own[0], own[1], track, refined))
        return samples

    def example(self, window: Window, seed: int | None) -> Arrays:
        frames = self._frames(window)
        intrinsics = resized(window.clip.intrinsics, window.clip.size, self._size)
        motion = window.motion() if self._posed else np.eye(4)
        is_mirrored = False
        if seed is not None:
            frames, intrinsics, is_mirrored = self._augmented(frames, intrinsics, seed)
        if is_mirrored:
            motion = MIRROR @ motion @ MIRROR
        example = {"frames": frames, "intrinsics": intrinsics.astype(np.float32)}
        if self._features is not None:
            row = self._feature_rows[self._view(window, is_mirrored)]
            example["features"] = self._features.take(np.array([row]))[0]
        return example | ({"motion": motion.astype(np.float32)} if self._posed else {})

    def _augmented(self, frames: Array, intrinsics: Array, seed: int) -> tuple[Array, Array, bool]:
        """Also returns whether the frames were mirrored."""
        generator = np.random.default_rng(seed)
        if self._zoom > 1:
            # Whole pixels, so that the factor is the one that the frames really grow by.
            sides = np.array(self._size[::-1])
            spare = generator.integers((sides * (self._zoom - 1)).astype(int) + 1)
            factors, offsets = (sides + spare + 1e-6) / sides, generator.integers(spare + 1)
            is_mirrored = bool(self._flip and generator.integers(2))
            return *zoomed(frames, intrinsics, factors, offsets, flip=is_mirrored), is_mirrored
        if self._flip and generator.integers(2):
            return frames[:, :, ::-1], flipped(intrinsics, frames.shape[2]), True
        return frames, intrinsics, False

    def _clips(self) -> list[Clip]:
        return list({id(w.clip): w.clip for own in self.windows.values() for w in own}.values())

    def _view(self, window: Window, is_mirrored: bool) -> View:
        return self._rows[window.target.path], window.target.tile, is_mirrored

    def _image(self, row: int, tile: int, is_mirrored: bool) -> Array:
        image = self._pixels.take(np.array([row]))[0, tile]
        return image[:, ::-1] if is_mirrored else image

    def _frames(self, window: Window) -> Array:
        files = self._pixels.take(np.array([self._rows[frame.path] for frame in window.frames]))
        if files.shape[1] == 1:
            return files[:, 0]
        return files[np.arange(len(files)), [frame.tile for frame in window.frames]]

    def _read(self, path: Path, clip: Clip) -> Array:
        """[tiles, height, width, 3]"""
        wanted = (clip.size[0], clip.size[1] * clip.tiles)
        found = size_on_disk(path)
        if found != wanted:
            raise ValueError(f"{found[1]}x{found[0]}, but its clip is {wanted[1]}x{wanted[0]}")
        size = (self._size[0], self._size[1] * clip.tiles)
        strip = as_pinhole(
            partial(read_image, path, bit_depth=self.bit_depth), size, clip.undistortion
        )
        return np.stack(np.split(strip, clip.tiles, axis=1))

    def example_names(self, split: str, indices: Array) -> list[str]:
        """A snippet goes by its middle frame."""
        windows = (self.windows[split][index] for index in indices)
        return [window.clip.name_of(window.target) for window in windows]

    def _windows(self, clips: Splits, step: int) -> dict[str, list[Window]]:
        found = {}
        for split, members in clips.items():
            cut = (windows_of(c, self._length, step, overlapping=split == "train") for c in members)
            windows = [w for w in chain.from_iterable(cut) if not self._posed or w.is_posed]
            if windows:
                found[split] = windows
            elif members:
                posed = " with known poses" if self._posed else ""
                problem = (
                    f"The {split} split has no {self._length} consecutive frames{posed} at "
                    f"data.frame_step={step}: {some_of(dict.fromkeys(c.name for c in members))}."
                )
                if split == "train" or len(clips) == 1:
                    raise UserError(problem)
                log.warning("%s It is left out.", problem)
        if not found:
            raise UserError(
                f"data.root holds no {self._length} consecutive frames that can be used."
            )
        return found

    def _arrangement(self) -> list[Any]:
        """All but the pixels that training and scoring depend on."""
        windows = [window for split in self.windows.values() for window in split]
        depths = dict.fromkeys(w.target.depth_path for w in windows)
        cameras = [w.clip.intrinsics for w in windows] + [w.motion() for w in windows if w.is_posed]
        rows = {
            name: [[self._rows[frame.path] for frame in window.frames] for window in split]
            for name, split in self.windows.items()
        }
        return [
            rows,
            # Rounded, since another machine's linear algebra may differ in the last digits.
            round(float(sum(np.abs(matrix).sum() for matrix in cameras)), 3),
            content_digest([path for path in depths if path]),
        ]


class _Windows(Split):
    def __init__(self, data: ClipData, windows: Sequence[Window]) -> None:
        self._data, self._windows = data, windows

    def __len__(self) -> int:
        return len(self._windows)

    def load(self, indices: Array, seeds: Array | None) -> Arrays:
        own_seeds = [None] * len(indices) if seeds is None else seeds
        pairs = zip(indices, own_seeds, strict=True)
        return stacked([self._data.example(self._windows[index], seed) for index, seed in pairs])
