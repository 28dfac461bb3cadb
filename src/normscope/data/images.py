"""Reading image files, and serving them resized, augmented or encoded."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from normscope.data.cache import CachedRows, Chunk, digest
from normscope.data.files_as_rows import FileRows
from normscope.data.fingerprints import content_digest
from normscope.errors import UserError, some_of
from normscope.interface import Array, FrozenEncoder

log = logging.getLogger(__name__)

_DECODING_VERSION = 1  # Part of the cache key: raise it when `read_image` changes its result.
_ENCODED_AT_ONCE = 16
_ORIENTATION = 0x0112  # The EXIF tag.


def read_image(path: Path, size: tuple[int, int]) -> Array:
    """Returns upright 8-bit RGB of `size` (height, width), with transparency laid over white."""
    with Image.open(path) as opened:
        image: Image.Image = ImageOps.exif_transpose(opened)
    if image.mode == "F":
        raise ValueError("holds floating-point numbers, whose range is unknown")
    if image.mode.startswith("I"):  # 16 bits, which Pillow would clip rather than scale.
        image = Image.fromarray(np.rint(np.asarray(image) / 257).clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.asarray(image.convert("RGB").resize(size[::-1], Image.Resampling.BILINEAR))


def size_on_disk(path: Path) -> tuple[int, int]:
    """The upright image's height and width, from its header."""
    try:
        with Image.open(path) as image:
            on_its_side = Image.Image.getexif(image).get(_ORIENTATION, 1) > 4
            return image.size if on_its_side else (image.height, image.width)
    except (OSError, ValueError, SyntaxError) as error:
        raise UserError(f"{path} cannot be read as an image: {error}.") from None


def image_size_of(size: Sequence[int]) -> tuple[int, int]:
    if len(size) > 2:
        raise UserError(f"data.image_size is {size}, but should be a side or [height, width].")
    return size[0], size[-1]


class ImageStore(FileRows):
    """Image files as resized RGB."""

    def __init__(self, paths: Sequence[Path], size: tuple[int, int], *, cached: bool = True):
        if missing := [str(path) for path in paths if not path.is_file()]:
            raise UserError(
                f"{len(missing)} of {len(paths)} images are missing: {some_of(missing)}."
            )
        self.fingerprint = content_digest(paths)
        key = (self.fingerprint, size, _DECODING_VERSION)
        super().__init__(paths, lambda path: read_image(path, size), key, "images", cached=cached)

    def encoded(self, encoder: FrozenEncoder) -> CachedRows:
        """Every image's features, keyed by the encoder's weights, the resizing and the files."""
        count = len(self)

        def compute() -> Iterator[Chunk]:
            log.info("Computing the frozen backbone's features of %d images, once.", count)
            for start in range(0, count, _ENCODED_AT_ONCE):
                rows = np.arange(start, min(start + _ENCODED_AT_ONCE, count))
                yield Chunk(encoder.encode(self.take(rows)))

        return CachedRows("features", digest(self.key, encoder.key), compute, count)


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
