"""Reading image files, and serving them resized, augmented or encoded."""

import logging
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from normscope.data.bit_depth import FULL_DEPTH, ValueRange, depth_of_set, value_range
from normscope.data.cache import cached_value, digest
from normscope.data.cached_rows import CachedRows, Chunk, Filled
from normscope.data.deep_images import deep_values, eight_bit_image
from normscope.data.files_as_rows import UNREADABLE, FileRows
from normscope.data.fingerprints import digest_of_present, sample_rows, sampled_digest
from normscope.errors import UserError
from normscope.interface import Array, FrozenEncoder

log = logging.getLogger(__name__)

MOST_PIXELS = 150_000_000  # Per image. Pillow's own limit is a little higher.
OTHER_ASPECT = "with another aspect ratio than the image, and stretched over it"

DECODING_VERSION = 2  # Part of the cache key: raise it when `read_image` changes its result.
_ENCODED_AT_ONCE = 16
_NEARLY_BLACK = 32  # Of 255.
_LATE_METADATA = 2**17  # The bytes at the end of a PNG that are searched for an orientation.
# By content, whatever the name says. Pillow would hand some other formats to outside programs.
_FORMATS = ["PNG", "JPEG", "PPM", "BMP", "GIF", "TIFF", "WEBP", "JPEG2000"]
if ".avif" in Image.registered_extensions():
    _FORMATS.append("AVIF")

warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning, module="PIL")


@contextmanager
def open_image(path: Path) -> Iterator[Image.Image]:
    """Every image file is opened here. Nothing is decoded until its size has passed."""
    too_large = f"more than the limit of {MOST_PIXELS:,} pixels"
    try:
        # Given a name, Pillow maps a TIFF into memory, and scrambles one that lies on its side.
        with path.open("rb") as file, Image.open(file, formats=_FORMATS) as image:
            if image.width * image.height > MOST_PIXELS:
                raise ValueError(f"{image.width}x{image.height}, which is {too_large}")
            yield image
    except Image.DecompressionBombError:
        raise ValueError(f"has {too_large}") from None
    except UnidentifiedImageError:
        raise ValueError("is no image, or in a format that is not read") from None


def read_upright(path: Path) -> Image.Image:
    """Turned as its EXIF tag says, and otherwise as stored."""
    with open_image(path) as opened:
        return ImageOps.exif_transpose(opened)


def read_image(path: Path, size: tuple[int, int], bit_depth: int | None = None) -> Array:
    """Returns upright 8-bit RGB of `size` (height, width), with transparency laid over white.

    `bit_depth` is that of the set, and applies to its files of more than 8 bits.
    """
    with open_image(path) as opened:
        values = deep_values(opened, path, bit_depth)
        image = (
            ImageOps.exif_transpose(opened)
            if values is None
            else eight_bit_image(values, bit_depth)
        )
    return resized_rgb(image, size)


def resized_rgb(image: Image.Image, size: tuple[int, int]) -> Array:
    if image.mode == "F":
        raise ValueError("holds floating-point numbers, whose range is unknown")
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.asarray(image.convert("RGB").resize(size[::-1], Image.Resampling.BILINEAR))


def find_bit_depth(paths: Sequence[Path], content: str) -> int | None:
    """None if no file has more than 8 bits. `content` is the files' digest."""

    def range_of(path: Path) -> ValueRange | None:
        with suppress(*UNREADABLE), open_image(path) as image:  # Reading reports the bad files.
            values = deep_values(image, path)
            return None if values is None else value_range(np.atleast_3d(values)[..., :3])
        return None

    def find() -> int:
        ranges = {path: own for path in paths if (own := range_of(path))}
        return depth_of_set(ranges) if ranges else 0

    bits = cached_value("bit_depths", digest(content, DECODING_VERSION), find)
    if bits:
        log.info("The images use %d bits, so %d is white (data.bit_depth).", bits, 2**bits - 1)
    return bits or None


def image_remarks(path: Path, pixels: Array, bit_depth: int | None) -> Iterator[str]:
    """What is lost when the file becomes these 8-bit `pixels`."""
    with open_image(path) as image:
        values = deep_values(image, path, bit_depth)
        if values is not None:  # A few saturated pixels do not make the rest visible.
            bits, is_dark = bit_depth or FULL_DEPTH, np.percentile(pixels, 95) <= _NEARLY_BLACK
            colour = np.atleast_3d(values)[..., :3]
            if colour.min() < 0 or int(colour.max()) >= 2**bits:
                yield f"with values outside 0 to {2**bits - 1}, which are clipped"
        else:  # Thin bright lines fade in `pixels`, so the file has the last word.
            bits, is_dark = 8, pixels.max() <= _NEARLY_BLACK
            is_dark = is_dark and np.asarray(image.convert("RGB")).max() <= _NEARLY_BLACK
        if is_dark:
            yield f"nearly black, with values in the lowest eighth of the {bits}-bit range"
        # A camera's JPEG may hold previews as further frames.
        if getattr(image, "is_animated", False) and image.format != "MPO":
            yield "with several pages or frames, of which only the first is read"


def size_on_disk(path: Path) -> tuple[int, int]:
    """The upright image's height and width, from its header."""
    try:
        with open_image(path) as image:
            if image.format == "PNG" and _may_end_in_an_orientation(path):
                return ImageOps.exif_transpose(image).size[::-1]
            if image.format == "TIFF":  # Pillow has turned its size already.
                return image.height, image.width
            on_its_side = Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1) > 4
            return image.size if on_its_side else (image.height, image.width)
    except UNREADABLE as error:
        raise UserError(f"{path} cannot be read as an image: {error}.") from None


def _may_end_in_an_orientation(path: Path) -> bool:
    """A PNG may keep its metadata behind the pixels, where only decoding them finds it."""
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - _LATE_METADATA, 0))
        end = file.read()
    return any(mark in end for mark in (b"eXIf", b"Raw profile type", b"XML:com.adobe.xmp"))


def first_size(paths: Sequence[Path]) -> tuple[int, int]:
    """Of the first readable image. The others are reported together, when all are read."""
    for path in paths:
        with suppress(UserError):
            return size_on_disk(path)
    return size_on_disk(paths[0])


def have_one_aspect(size: tuple[int, int], other: tuple[int, int]) -> bool:
    """But for the rounding of a smaller copy's sides to whole pixels."""
    ratio = size[1] / size[0] * other[0] / other[1]
    return bool(abs(np.log(ratio)) <= 1 / min(*size, *other) + 0.01)


def image_size_of(size: Sequence[int]) -> tuple[int, int]:
    if len(size) > 2:
        raise UserError(f"data.image_size is {size}, but should be a side or [height, width].")
    return size[0], size[-1]


class ImageStore(FileRows):
    """Image files as resized RGB. The `options` are those of `FileRows`."""

    def __init__(
        self,
        paths: Sequence[Path],
        size: tuple[int, int],
        *,
        lazy: bool = False,
        bit_depth: int | None = None,
        **options: bool,
    ) -> None:
        self.fingerprint = sampled_digest(paths) if lazy else digest_of_present(paths)
        checked = [paths[row] for row in sample_rows(len(paths))] if lazy else paths
        self.bit_depth = bit_depth or find_bit_depth(checked, self.fingerprint)
        key = (self.fingerprint, size, self.bit_depth, DECODING_VERSION)
        read = partial(read_image, size=size, bit_depth=self.bit_depth)
        inspect = partial(image_remarks, bit_depth=self.bit_depth)
        super().__init__(paths, read, key, "images", lazy=lazy, inspect=inspect, **options)

    def encoded(self, encoder: FrozenEncoder) -> CachedRows:
        """Every image's features, keyed by the encoder's weights, the resizing and the files."""
        return cached_features(encoder, digest(self.key, encoder.key), self.take, len(self))


def cached_features(
    encoder: FrozenEncoder, key: str, take: Callable[[Array], Array], count: int
) -> CachedRows:
    """The features of `count` images, which `take` gives by their rows."""

    def compute(filled: Filled) -> Iterator[Chunk]:
        left = count - filled.rows
        log.info("Computing the frozen backbone's features of %d images, once.", left)
        for start in range(filled.rows, count, _ENCODED_AT_ONCE):
            rows = np.arange(start, min(start + _ENCODED_AT_ONCE, count))
            yield Chunk(encoder.encode(take(rows)))

    return CachedRows("features", key, compute, count)


def augment(images: Array, seeds: Array, *, shift: int, flip: bool) -> Array:
    """Moves each image by up to `shift` pixels, repeating its edge, and mirrors half of them."""
    height, width = images.shape[1:3]
    padded = np.pad(images, [(0, 0), (shift, shift), (shift, shift), (0, 0)], mode="edge")
    moved = np.empty_like(images)
    for index, seed in enumerate(seeds.tolist()):
        # The seed's digits in base 2 * shift + 1 are independent draws, and cost no generator.
        rest, top = divmod(seed, 2 * shift + 1)
        rest, left = divmod(rest, 2 * shift + 1)
        window = padded[index, top : top + height, left : left + width]
        moved[index] = window[:, ::-1] if flip and rest % 2 else window
    return moved
