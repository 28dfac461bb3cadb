"""The forms in which `optimizer.base_model` is typed, and the model's section that it gives."""

import pytest

from normscope.config.base_model import base_model_of
from normscope.config.compose import Composer
from normscope.config.overrides import parse_override
from normscope.config.stored import with_overrides
from normscope.errors import UserError

pytestmark = pytest.mark.plain

WIDTH, STAGES = "model.hidden_dim=8", "model.backbone.widths=[4,8]"


def composed(*overrides, folder=None):
    return Composer(folder).compose(["model=vqa_recurrent", *overrides]).config


@pytest.mark.parametrize(
    ("typed", "values"),
    [
        (f"[{WIDTH}]", [[WIDTH]]),
        (WIDTH, [[WIDTH]]),
        (f"'[{WIDTH}]'", [[WIDTH]]),
        (f"[{STAGES}, {WIDTH}]", [[STAGES, WIDTH]]),
        (f"['{STAGES}',\"{WIDTH}\"]", [[STAGES, WIDTH]]),
        (f"[],[{WIDTH},{STAGES}]", [[], [WIDTH, STAGES]]),
        (f"null,[{WIDTH}]", [None, [WIDTH]]),
        (f"{WIDTH},model.hidden_dim=16", [[WIDTH], ["model.hidden_dim=16"]]),
    ],
)
def test_it_needs_no_quotes(typed, values):
    once = Composer().prepare([f"optimizer.base_model={typed}"], sweeping=True)
    assert Composer().prepare(once, sweeping=True) == once
    override = parse_override(once[0])
    is_sweep = override.is_sweep_override()
    texts = override.sweep_string_iterator() if is_sweep else [once[0].partition("=")[2]]
    assert [parse_override(f"key={text}").value() for text in texts] == values


def test_a_size_that_is_interpolated_follows_also_in_a_fork_unless_it_is_set(tmp_path):
    (tmp_path / "experiment").mkdir()
    (tmp_path / "experiment/wide.yaml").write_text(
        "# @package _global_\nmodel:\n  filter_dim: ${.hidden_dim}\n"
        "  backbone: {widths: [4, '${model.filter_dim}']}\n"
        f"optimizer:\n  base_model: [{WIDTH}]\n"
    )
    config = composed("experiment=wide", folder=tmp_path)

    def sizes(*overrides):
        fork = with_overrides(config.model_dump(), overrides, None, Composer())
        base = base_model_of(fork, fork.model)
        return base["hidden_dim"], base["filter_dim"], base["backbone"]["widths"]

    assert sizes() == (8, 8, [4, 8])
    assert sizes("optimizer.base_model=[model.filter_dim=12]") == (64, 12, [4, 12])
    assert sizes("model.filter_dim=20") == (8, 20, [4, 64])


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("model.hiden_dim=8", "Did you mean model.hidden_dim"),
        ("hidden_dim=8", "should give one value to a key of the model"),
        ("trainer.steps=8", "should give one value to a key of the model"),
        ("model.hidden_dim", "not of the form key=value"),
        ("model.hidden_dim=wide", "model.hidden_dim is 'wide'"),
        ("model.hidden_dim=6", "multiple of model.num_heads"),
    ],
)
def test_a_wrong_override_is_refused_before_anything_is_built(override, message):
    with pytest.raises(UserError, match=rf"In optimizer\.base_model, .*{message}"):
        composed(f"optimizer.base_model=[{override}]")


def test_initial_weights_are_not_scaled_without_a_base_model():
    with pytest.raises(UserError, match=r"optimizer\.base_model is not set"):
        composed("optimizer.scale_init=true")
