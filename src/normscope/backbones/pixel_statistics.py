"""How a pretrained vision transformer's pixels were scaled, from its preprocessor_config.json."""

import logging
from collections.abc import Sequence
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, PositiveFloat, ValidationError

from normscope.backbones.base import IMAGENET_MEAN, IMAGENET_STD
from normscope.data.hub import optional_file
from normscope.data.text import read_json
from normscope.errors import UserError

log = logging.getLogger(__name__)

_FILE = "preprocessor_config.json"
_KEYS = "model.backbone.pixel_mean and model.backbone.pixel_std"
_ORIGINAL = {"vit": ((0.5,) * 3, (0.5,) * 3), "dinov2": (IMAGENET_MEAN, IMAGENET_STD)}
_PER_CHANNEL = BeforeValidator(
    lambda given: [given] * 3 if isinstance(given, int | float) else given
)


class _Preprocessor(BaseModel, allow_inf_nan=False):
    do_rescale: bool = True
    rescale_factor: PositiveFloat = 1 / 255
    do_normalize: bool = True
    image_mean: Annotated[tuple[float, float, float] | None, _PER_CHANNEL] = None
    image_std: Annotated[
        tuple[PositiveFloat, PositiveFloat, PositiveFloat] | None, _PER_CHANNEL
    ] = None


def pixel_statistics(
    style: str, weights: str | None, mean: Sequence[float] | None, std: Sequence[float] | None
) -> tuple[list[float], list[float]]:
    """The mean and the deviation of pixels in 0..1. Those that are given stay as they are."""
    for key, given in (("pixel_mean", mean), ("pixel_std", std)):
        if given and len(given) not in (1, 3):
            raise UserError(f"model.backbone.{key} is {given}, but should have 1 or 3 numbers.")
    if not (mean and std):
        own_mean, own_std = _of_model(style, weights) if weights else _ORIGINAL[style]
        mean, std = mean or own_mean, std or own_std
    return list(mean), list(std)


def _of_model(style: str, weights: str) -> tuple[Sequence[float], Sequence[float]]:
    mean, std = _ORIGINAL[style]
    path = optional_file("model.backbone.weights", weights, _FILE)
    if path is None:
        log.info("%s has no %s, so %s are those of the original %s.", weights, _FILE, _KEYS, style)
        return mean, std
    try:
        theirs = _Preprocessor.model_validate(read_json(path))
    except ValidationError as error:
        first = error.errors()[0]
        where = first["loc"][0] if first["loc"] else "its content"
        raise UserError(f"{path}, {where}: {first['msg']}. Repair it, or set {_KEYS}.") from None
    mean, std = theirs.image_mean or mean, theirs.image_std or std
    if not theirs.do_normalize:
        mean, std = (0.0,) * 3, (1.0,) * 3
    white = round(255 * theirs.rescale_factor, 6) if theirs.do_rescale else 255
    log.info("The pixels are scaled as %s of %s says.", _FILE, weights)
    return [value / white for value in mean], [value / white for value in std]
