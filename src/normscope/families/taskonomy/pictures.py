"""A task's example for the dashboards: the input, and the target beside the prediction."""

import numpy as np
from PIL import Image

from normscope.data.pictures import captioned, coloured, enlarged, label_colours
from normscope.families.taskonomy import colours, metrics
from normscope.families.taskonomy.tasks import ViewTask
from normscope.families.taskonomy.views import Views
from normscope.interface import Array, Arrays, Sample

_AXIS_COLOURS = np.array([[230, 40, 40], [30, 190, 60], [50, 90, 255]], np.uint8)


def draw(
    images: Array,
    truth: Arrays,
    prediction: Array,
    fields: dict[str, str | float],
    task: ViewTask,
    views: Views,
) -> Sample:
    """`images` is [count, height, width, 3]. The targets are unstandardised."""
    if len(images) == 9:  # Jigsaw tiles, in the order that the model sees them.
        images = np.concatenate([np.hstack(list(row)) for row in np.split(images, 3)])[None]
    panels = [enlarged(image.astype(np.uint8)) for image in images]
    scores = "  ".join(f"{name} {v:.3g}" for name, v in fields.items() if isinstance(v, float))
    prediction = np.nan_to_num(prediction)
    if task.metric is metrics.AXES:
        panels = [_with_axes(panels[0], axes) for axes in (truth["vector"], prediction)]
        lines = ["true axes | predicted axes (x is red, y green and z blue)"]
    elif prediction.ndim == 1:
        target = truth[task.target.kind]
        fields = fields | {
            "target": in_words(target, task, views),
            "prediction": in_words(prediction, task, views),
        }
        lines = [f"target: {fields['target']}", f"model: {fields['prediction']}"]
    elif task.metric is metrics.COLOURS:
        answers = (truth["colours"], colours.mean_colours(prediction))
        panels += [colorized(panels[0], answer) for answer in answers]
        lines = ["input | target | prediction"]
    else:
        maps = _map_panels(truth, prediction, task)
        panels += [enlarged(panel) for panel in maps]
        lines = ["input | target | prediction" if len(maps) == 2 else "input | pixel embeddings"]
    is_wrong = fields["accuracy"] == 0 if prediction.ndim == 1 and "accuracy" in fields else None
    return Sample(captioned(panels, [*lines, scores], is_wrong), fields, is_wrong)


def colorized(image: Array, ab: Array) -> Array:
    """The image's own lightness, with the colours `ab` enlarged to its size."""
    lab = colours.to_lab(image)
    for channel in (1, 2):
        small = Image.fromarray(ab[..., channel - 1].astype(np.float32))
        lab[..., channel] = small.resize(image.shape[1::-1], Image.Resampling.BILINEAR)
    return colours.to_rgb(lab)


def in_words(values: Array, task: ViewTask, views: Views) -> str:
    if task.target.kind == "vector":
        return " ".join(f"{value:.2f}" if abs(value) < 1e6 else f"{value:.2e}" for value in values)
    label = int(values.argmax() if values.ndim else values)
    names = views.class_names if task.sees.count == 1 else ()
    return names[label] if names else str(label)


def _map_panels(truth: Arrays, prediction: Array, task: ViewTask) -> list[Array]:
    if "segments" in truth:
        return [principal_colours(prediction)]
    if "label_map" in truth:
        panels = [label_colours(truth["label_map"]), label_colours(prediction.argmax(axis=-1))]
    elif prediction.shape[-1] == 3:
        panels = [
            (127.5 * (m.clip(-1, 1) + 1)).astype(np.uint8) for m in (truth["map"], prediction)
        ]
    else:
        sign = -1 if task.metric is metrics.DEPTH else 1  # Near is bright.
        true, ours = sign * truth["map"][..., 0], sign * prediction[..., 0]
        counted = true[truth["mask"][..., 0] != 0]
        low, high = (counted.min(), counted.max()) if len(counted) else (0, 1)
        panels = [coloured(values, low, high) for values in (true, ours)]
    panels[0][truth["mask"].reshape(prediction.shape[:2]) == 0] = 0
    return panels


def principal_colours(embedding: Array) -> Array:
    centred = embedding.reshape(-1, embedding.shape[-1]) - embedding.mean(axis=(0, 1))
    main = centred @ np.linalg.eigh(centred.T @ centred)[1][:, -3:]
    shares = (main - main.min(axis=0)) / np.maximum(np.ptp(main, axis=0), 1e-12)
    return (255 * shares).astype(np.uint8).reshape(*embedding.shape[:2], 3)


def _with_axes(image: Array, axes: Array) -> Array:
    """Draws the room's axes, as the camera sees them, from the middle of the image."""
    drawn, centre = image.copy(), np.array(image.shape[:2]) / 2
    for axis, colour in zip(axes.reshape(3, 3), _AXIS_COLOURS, strict=True):
        end = 0.9 * centre.min() * np.array([-axis[1], axis[0]]) / max(np.linalg.norm(axis), 1e-9)
        for row, column in (centre + np.linspace(0, 1, 100)[:, None] * end).astype(int):
            drawn[row - 1 : row + 2, column - 1 : column + 2] = colour
    return drawn
