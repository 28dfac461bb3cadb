"""Choosing a stored run's `Predictor` by what its model gives and its data held."""

from collections.abc import Mapping
from typing import Any

from normscope.config.components import spec_of
from normscope.config.schema import Config
from normscope.config.tasks import chosen_task
from normscope.families.depth.prediction import DepthPredictor, LayeredPredictor
from normscope.families.siamese.prediction import EmbeddingPredictor
from normscope.families.taskonomy.prediction import TaskPredictor
from normscope.families.taskonomy.tasks import ViewTask
from normscope.families.vqa.prediction import VqaPredictor
from normscope.serving.plain_predictor import PlainPredictor
from normscope.serving.predictor import Predictor


def predictor_for(config: Config, stored: Mapping[str, Any], top: int) -> Predictor:
    """So a model of the user's own that fits a family's data and loss predicts like that family."""
    spec, common = spec_of(config.model), (config.data, stored, top)
    if (
        "logits" in spec.gives
        and "num_answers" in stored["sizes"]
        and "question" in stored["batch"]
    ):
        return VqaPredictor(*common)
    if "frames" in stored["batch"] and {"disparity", "pose"} <= set(spec.gives):
        return DepthPredictor(*common)
    if "frames" in stored["batch"] and "rendered" in spec.gives:
        return LayeredPredictor(*common)
    if "embeddings" in spec.gives and "identities" in stored["batch"]:
        return EmbeddingPredictor(*common)
    task = chosen_task(config.data, config.choices["data"])
    if "prediction" in spec.gives and isinstance(task, ViewTask):
        return TaskPredictor(*common, task)
    return PlainPredictor(*common, spec.takes)
