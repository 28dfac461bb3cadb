"""Examples for the dashboards: the texts and the picture that went in, and what came out."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from normscope.data.pictures import captioned, enlarged
from normscope.families.generic.entries import entries_of, entry, metric_name
from normscope.families.generic.scoring import shown
from normscope.families.generic.targets import Target
from normscope.interface import Array, Arrays, Sample


def samples_of(
    targets: Mapping[str, Target], rows: Sequence[int], batch: Arrays, outputs: Arrays
) -> list[Sample]:
    """`rows` says where each example is in the user's file."""
    samples, inputs = [], entries_of("input", batch)
    for place, (fields, is_wrong) in enumerate(shown(targets, batch, outputs)):
        own = {name: values[place] for name, values in inputs.items()}
        pictures = [picture for picture in map(_as_picture, own.values()) if picture is not None]
        lines = [
            f"{name or 'model'}: {fields[key]}    target: {fields[metric_name(name, 'target')]}"
            for name in targets
            if (key := metric_name(name, "prediction")) in fields
        ]
        picture = captioned(pictures[:1], lines, is_wrong) if pictures else None
        texts = {entry("input", name): text for name in own if (text := _as_text(own[name]))}
        samples.append(Sample(picture, {"row": rows[place], **texts, **fields}, is_wrong))
    return samples


def _as_picture(values: Any) -> Array | None:
    """For an input that looks like an image, whatever its range."""
    values = np.asarray(values)
    pixels = values[..., None] if values.ndim == 2 else values
    is_image = pixels.ndim == 3 and pixels.shape[-1] in (1, 3) and min(pixels.shape[:2]) >= 8
    if not is_image or max(pixels.shape[:2]) > 4 * min(pixels.shape[:2]) or pixels.dtype == object:
        return None
    if pixels.dtype != np.uint8:
        pixels = pixels.astype(float)
        pixels = (255 * (pixels - pixels.min()) / (np.ptp(pixels) or 1)).astype(np.uint8)
    return enlarged(np.broadcast_to(pixels, (*pixels.shape[:2], 3)))


def _as_text(values: Any, most: int = 300) -> str:
    """The beginning of an input of texts, and "" for any other."""
    texts = [values] if isinstance(values, bytes) else values.flat if values.dtype == object else []
    return b" ".join(texts).decode(errors="replace")[:most]
