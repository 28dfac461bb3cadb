"""What a model declares in its `spec` takes effect when it is built."""

import pytest
import tensorflow as tf

import harness
import normscope
from normscope import UserError
from normscope.runtime.freezing import frozen_backbone


def test_a_model_names_its_own_predictor(train):
    run = train("trainer.steps=1", "+model.spec.predictors=[toy_family.ToyPredictor]")
    assert type(normscope.load(run.path).predictor).__name__ == "ToyPredictor"
    run = train("trainer.steps=1", "+model.spec.predictors=[toy_family.ToyScorer]")
    with pytest.raises(UserError, match="not a Predictor class"):
        _ = normscope.load(run.path).predictor


@pytest.mark.parametrize(("key", "rate"), [("dropout", 0.2), ("penalties", 0.0)])
def test_the_key_that_turns_dropout_off_is_declared(key, rate):
    # `penalties` is false, which is 0.
    network = harness.job(f"+model.spec.dropout_key={key}").network
    assert network.layers["dropout"].rate == rate


def test_a_frozen_backbone_needs_no_config_key_of_that_name():
    network = harness.job().network
    network.model.backbone, network.trainable = network.model.hidden, {}
    network.model.hidden.trainable = False
    assert frozen_backbone(network).encode(tf.ones([1, 6])).shape == (1, 8)
