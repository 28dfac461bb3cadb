"""Generated data sets in the layouts of real ones. Large ones repeat their files as hard links."""

import base64
import json
import os
from pathlib import Path

import numpy as np
from PIL import Image

from normscope.interface import Array

VIEWS_PER_POINT = 4
_CHANNELS = {"rgb": 3, "normal": 3, "principal_curvature": 3}
_QUESTIONS_PER_IMAGE, _WORDS, _ANSWERS = 5.4, 14_000, 160_000  # About VQA v2's.


def photo(random: np.random.Generator, height: int, width: int, channels: int = 3) -> Array:
    """Smooth, with some grain, so that it decodes about as slowly as a photograph."""
    coarse = Image.fromarray(random.integers(20, 230, (8, 8, 3), dtype=np.uint8))
    smooth = np.asarray(coarse.resize((width, height), Image.Resampling.BICUBIC)).clip(0, 247)
    return (smooth + random.integers(8, size=smooth.shape, dtype=np.uint8))[..., :channels]


def taskonomy(root: Path, buildings: int, points: int, domains: list[str], side: int = 512) -> None:
    """Every point of a building has the same files."""
    random = np.random.default_rng(0)
    for building in range(buildings):
        for domain in ("rgb", *domains):
            folder = root / f"building{building}" / domain
            folder.mkdir(parents=True)
            for view in range(VIEWS_PER_POINT):
                first = _view_file(folder, view, domain, side, random)
                for point in range(1, points):
                    os.link(first, f"{folder}/point_{point}_{first.name.removeprefix('point_0_')}")


def link_buildings(root: Path, total: int) -> None:
    """Adds buildings that are symbolic links to those in `root`."""
    real = sorted(root.iterdir())
    for number in range(len(real), total):
        (root / f"building{number}").symlink_to(real[number % len(real)])


def _view_file(
    folder: Path, view: int, domain: str, side: int, random: np.random.Generator
) -> Path:
    stem = folder / f"point_0_view_{view}_domain_{domain}"
    if domain == "point_info":
        info = {
            "camera_location": random.uniform(-1, 1, 3).tolist(),
            "camera_rotation_final": random.uniform(1, 2, 3).tolist(),
            "bounding_box_ranges": {axis: [-2, 2] for axis in "xyz"},
        }
        stem.with_suffix(".json").write_text(json.dumps(info))
        return stem.with_suffix(".json")
    if domain.startswith("class_"):
        np.save(stem, random.random(1000 if domain == "class_object" else 365))
        return stem.with_suffix(".npy")
    pixels = photo(random, side, side, _CHANNELS.get(domain, 1)).squeeze()
    if domain.startswith("depth"):
        pixels = pixels.astype(np.uint16) * 8
    elif domain.startswith("segment"):
        pixels = pixels // 16
    Image.fromarray(pixels).save(stem.with_suffix(".png"), compress_level=1)
    return stem.with_suffix(".png")


def vqa_v2(root: Path, questions: int, *, regions: bool = False) -> None:
    """Two thirds are train2014's. With `regions` there are bottom-up features, and no images."""
    random, first_image = np.random.default_rng(0), 0
    root.mkdir(parents=True)
    for name, count in (("train2014", questions * 2 // 3), ("val2014", questions // 3)):
        images = range(first_image, first_image + int(count / _QUESTIONS_PER_IMAGE))
        first_image = images.stop
        _write_questions(root, name, count, images, random)
        if regions:
            values = base64.b64encode(random.random((36, 2048), np.float32).tobytes()).decode()
            lines = (f"{image}\t640\t480\t36\t\t{values}\n" for image in images)
            (root / f"{name}.tsv").write_text("".join(lines))
            continue
        (root / name).mkdir()
        paths = [root / name / f"COCO_{name}_{image:012}.jpg" for image in images]
        for number, path in enumerate(paths):
            if number % 1000:
                os.link(paths[number // 1000 * 1000], path)
            else:
                Image.fromarray(photo(random, 48, 64)).save(path)


def _write_questions(
    root: Path, name: str, count: int, images: range, random: np.random.Generator
) -> None:
    words = (random.zipf(1.3, (count, 6)) % _WORDS).tolist()
    answers = (random.zipf(1.4, (count, 10)) % _ANSWERS).tolist()
    asked, annotations = [], []
    for number in range(count):
        ids = {"image_id": images[number % len(images)], "question_id": 10 * images.start + number}
        asked.append(ids | {"question": " ".join(f"w{word}" for word in words[number]) + "?"})
        given = [
            {"answer": f"a{answer}", "answer_confidence": "yes", "answer_id": place}
            for place, answer in enumerate(answers[number], 1)
        ]
        annotations.append(
            ids | {"answers": given, "answer_type": "other", "question_type": f"t{number % 65}"}
        )
    path = root / f"v2_OpenEnded_mscoco_{name}_questions.json"
    path.write_text(json.dumps({"questions": asked}))
    path = root / f"v2_mscoco_{name}_annotations.json"
    path.write_text(json.dumps({"annotations": annotations}))


def class_folders(root: Path, classes: int, images: int) -> None:
    random = np.random.default_rng(0)
    for label in range(classes):
        (root / f"class{label}").mkdir(parents=True)
        for number in range(images):
            Image.fromarray(photo(random, 32, 32)).save(root / f"class{label}" / f"{number}.png")


def frames(root: Path, count: int, size: tuple[int, int]) -> None:
    """One clip."""
    random = np.random.default_rng(0)
    root.mkdir(parents=True)
    for number in range(count):
        Image.fromarray(photo(random, *size)).save(root / f"{number}.jpg")
