"""Choosing a stored run's `Predictor` from those that its model's `spec.predictors` lists."""

from collections.abc import Mapping
from typing import Any

from normscope.config.components import locate, spec_of
from normscope.config.schema import Config
from normscope.config.tasks import chosen_task
from normscope.errors import UserError
from normscope.serving.plain_predictor import PlainPredictor
from normscope.serving.predictor import Predictor


def predictor_for(config: Config, stored: Mapping[str, Any], top: int) -> Predictor:
    spec, task = spec_of(config.model), chosen_task(config.data, config.choices["data"])
    for name in spec.predictors:
        kind = locate("model.spec.predictors", name)
        if not (isinstance(kind, type) and issubclass(kind, Predictor)):
            raise UserError(f"model.spec.predictors holds {name}, which is not a Predictor class.")
        if kind.fits(stored, task):
            return kind(config.data, stored, top, task)
    return PlainPredictor(config.data, stored, top, spec.generate_takes or spec.takes)
