"""Decoding all bits of an image that has more than 8."""

import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps
from PIL.PngImagePlugin import PngImageFile
from PIL.PpmImagePlugin import PpmImageFile
from PIL.TiffImagePlugin import BITSPERSAMPLE, PLANAR_CONFIGURATION, TILEWIDTH, TiffImageFile

from normscope.data.bit_depth import FULL_DEPTH, to_eight_bits
from normscope.data.orientation import exif_orientation
from normscope.interface import Array


def deep_values(image: Image.Image, path: Path, bit_depth: int | None = None) -> Array | None:
    """The upright integers of a newly opened image, or None if Pillow's 8 bits will do."""
    if image.mode.startswith("I"):
        return np.asarray(ImageOps.exif_transpose(image))
    if bit_depth == FULL_DEPTH or not _has_deep_colour(image):
        return None
    # Of 16-bit colour, Pillow keeps only the upper 8 bits. FFmpeg misreads a TIFF's tiles.
    if isinstance(image, TiffImageFile) and image.tag_v2.get(PLANAR_CONFIGURATION, 1) == 1:
        upper = np.asarray(ImageOps.exif_transpose(image), np.uint16)
        return upper << 8 | _lower_bytes(path)
    if isinstance(image, TiffImageFile) and TILEWIDTH in image.tag_v2:
        raise ValueError("has 16-bit colour in tiles of separate planes, which is not read")
    values = _by_ffmpeg(path, str(image.format).lower(), has_alpha=image.mode == "RGBA")
    return exif_orientation(image).of_image(values)


def eight_bit_image(values: Array, bit_depth: int | None) -> Image.Image:
    """From grey, RGB or RGBA `values`. Alpha may span all 16 bits where the colours do not."""
    if values.shape[2:] != (4,):
        return Image.fromarray(to_eight_bits(values, bit_depth))
    colour, alpha = np.split(values, [3], axis=-1)
    spans_all_bits = bit_depth is None or int(alpha.max()) >= 2**bit_depth
    alpha = to_eight_bits(alpha, FULL_DEPTH if spans_all_bits else bit_depth)
    return Image.fromarray(np.dstack([to_eight_bits(colour, bit_depth), alpha]))


def _lower_bytes(path: Path) -> Array:
    """Of a TIFF with 16-bit colour: what Pillow keeps if it is told the opposite byte order."""
    with path.open("rb") as file, TiffImageFile(file) as image:
        for number, tile in enumerate(image.tile):
            assert isinstance(tile.args, tuple)
            layout, *others = tile.args  # Such as RGB;16L. N is for this machine's order.
            order = sys.byteorder[0].upper() if layout[-1] == "N" else layout[-1]
            swapped = layout[:-1] + ("B" if order == "L" else "L")
            image.tile[number] = tile._replace(args=(swapped, *others))
        return np.asarray(ImageOps.exif_transpose(image))


def _by_ffmpeg(path: Path, codec: str, *, has_alpha: bool) -> Array:
    import av

    try:
        decoder = av.CodecContext.create(codec, "r")
        assert isinstance(decoder, av.VideoCodecContext)
        (frame,) = decoder.decode(av.Packet(path.read_bytes())) + decoder.decode(None)
        return frame.to_ndarray(format="rgba64le" if has_alpha else "rgb48le")
    except (av.FFmpegError, ValueError):
        raise ValueError("has 16-bit colour that cannot be decoded") from None


def _has_deep_colour(image: Image.Image) -> bool:
    if image.mode not in ("RGB", "RGBA"):
        return False
    if isinstance(image, TiffImageFile):
        return 16 in image.tag_v2.get(BITSPERSAMPLE, ())
    if isinstance(image, PngImageFile | PpmImageFile):  # Pillow scales by a PPM's lower maximum.
        return image.tile[0].args in ("RGB;16B", "RGBA;16B", "LA;16B", ("RGB", 65535))
    return False
