"""Images of more than 8 bits: how many bits a set of them uses, and their scaling to 8 bits.

A camera's 10 or 12 bits are stored in 16, and the file does not say so. One scale holds for all of
a set's files, since brightness may be what tells them apart.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from normscope.errors import UserError
from normscope.interface import Array

FULL_DEPTH = 16
_SATURATED = 65535  # It marks hot or missing pixels, and is white at every depth.
_STRAY_SHARE = 0.01  # Of a file's pixels. So many may be clipped.
_CRUSHING_BITS = 4  # If so many are unused, 17 grey levels are left.


class ValueRange(NamedTuple):
    """Of one file."""

    least: int  # But for stray pixels.
    peak: int
    bulk: int  # All but stray pixels lie below this. A black background does not count.


def value_range(values: Array) -> ValueRange:
    lit = values[(values > 0) & (values != _SATURATED)]
    bulk = np.quantile(lit, 1 - _STRAY_SHARE, method="lower") if lit.size else 0
    least = np.quantile(values, _STRAY_SHARE, method="higher")
    return ValueRange(int(least), int(lit.max(initial=0)), int(bulk))


def depth_of_set(ranges: Mapping[Path, ValueRange]) -> int:
    """The least of 8, 10, 12, ... bits that holds every file, unless that crushes nearly all."""
    lit = {path: own for path, own in ranges.items() if own.peak}
    if not lit:
        return FULL_DEPTH
    brightest = max(lit, key=lambda path: lit[path].peak)
    bits = _bits_for(lit[brightest].peak)
    usual = _bits_for(int(np.quantile([own.bulk for own in lit.values()], 0.9, method="higher")))
    darkest = min(ranges, key=lambda path: ranges[path].least)
    least, peak = ranges[darkest].least, lit[brightest].peak
    if least < 0:
        raise UserError(
            f"{darkest} has negative values, but an image's should start at 0. Shift them, or set "
            f"data.bit_depth={bits}, which reads them as black."
        )
    if bits - usual >= _CRUSHING_BITS:
        raise UserError(
            f"Nearly all pixels of the images fit into {usual} bits, but {brightest} reaches "
            f"{peak}. Set data.bit_depth={usual}, which clips stray pixels, or "
            f"data.bit_depth={bits}, which leaves the others few grey levels."
        )
    if 2**_CRUSHING_BITS <= peak - least < 2 ** (bits - _CRUSHING_BITS):
        raise UserError(
            f"The values of {brightest} and the other images lie between {least} and {peak}, but "
            f"should start near 0. Subtract their offset, or set data.bit_depth={bits}, which "
            "leaves them few grey levels."
        )
    return bits


def to_eight_bits(values: Array, bit_depth: int | None) -> Array:
    """Raises ValueError if the picture would be lost. None stands for a run on 8-bit images."""
    if bit_depth is None:
        peak = value_range(values).peak
        if peak and _bits_for(peak) <= FULL_DEPTH - _CRUSHING_BITS:
            raise ValueError(
                f"has 16 bits, but values only up to {peak}; say how many bits are in use with "
                "data.bit_depth, or in predict with --bit-depth"
            )
        bit_depth = FULL_DEPTH
    white = 2**bit_depth - 1
    if bit_depth < FULL_DEPTH and np.mean((values > white) & (values != _SATURATED)) > _STRAY_SHARE:
        peak = value_range(values).peak
        raise ValueError(
            f"has values up to {peak}, but the set's {bit_depth} bits end at {white}; it needs "
            f"data.bit_depth={_bits_for(peak)}, or in predict --bit-depth {_bits_for(peak)}"
        )
    return np.rint(values * (255 / white)).clip(0, 255).astype(np.uint8)


def _bits_for(value: int) -> int:
    bits = max(value.bit_length(), 8)
    return bits + bits % 2
