"""What a whole clip's predictions give: a video of its depth, and a plot of its track."""

import io
from collections.abc import Sequence
from fractions import Fraction

import av
import numpy as np
from PIL import Image

from normscope.data.pictures import coloured
from normscope.interface import Array

_HEIGHT = 256  # Of each half, at the least.
_SETTLING = 0.1  # The colours follow the depth's range this slowly, so that they do not flicker.


class DepthVideo:
    """Each frame beside its depth, near in bright. Frames are encoded as they come."""

    def __init__(self, name: str, times: Sequence[float]) -> None:
        self.name, self._buffer = name, io.BytesIO()
        self._container = av.open(self._buffer, "w", "mp4")
        rate = Fraction(1 / max(float(np.median(np.diff(times))), 1e-3)).limit_denominator(1001)
        self._stream = self._container.add_stream("libx264", rate)
        self._range: Array | None = None

    def add(self, frame: Array, depth: Array, shown: tuple[int, int]) -> None:
        """`shown` is a size with the proportions that the frame was filmed in."""
        nearness = 1 / np.maximum(np.nan_to_num(depth, nan=np.inf), 1e-3)
        ends = np.percentile(nearness, [0, 98])
        height = 2 * (max(_HEIGHT, len(frame)) // 2)  # The codec wants even sizes.
        width = round(height * shown[1] / shown[0])
        if self._range is None:
            self._range, self._stream.width, self._stream.height = ends, 2 * width, height
        self._range = self._range + _SETTLING * (ends - self._range)
        halves = (Image.fromarray(half) for half in (frame, coloured(nearness, *self._range)))
        pixels = np.hstack([np.asarray(half.resize((width, height))) for half in halves])
        self._container.mux(self._stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))

    def finish(self) -> bytes:
        self._container.mux(self._stream.encode())
        self._container.close()
        return self._buffer.getvalue()


def track_plot(poses: Array) -> bytes:
    """A PNG of camera-to-world `poses` [frames, 4, 4] from above, the first looking upwards."""
    from matplotlib.figure import Figure  # Slow to import, and seldom needed.

    figure, content = Figure((5, 5), layout="constrained"), io.BytesIO()
    axes, (right, forward) = figure.subplots(), poses[:, [0, 2], 3].T
    axes.plot(right, forward, color="darkorange")
    axes.plot(right[0], forward[0], "o", color="black", label="first frame")
    axes.set(xlabel="to the right", ylabel="forward", title="From above, in the depth maps' units")
    axes.set_aspect("equal", "datalim")
    axes.legend()
    figure.savefig(content, format="png", dpi=150)
    return content.getvalue()
