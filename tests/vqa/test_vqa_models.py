import keras
import numpy as np
import pytest
import tensorflow as tf

import harness
from normscope import record
from normscope.config.components import build
from normscope.families.vqa.models.transformer import LayerSettings, Stack, encoder_norm_names
from normscope.layers.attention import timing_signal
from normscope.measuring.naming import named_layers, named_weights

MODELS = [name for name in harness.config_options("model") if name.startswith("vqa_")]
RANDOM = np.random.default_rng(0)
BATCH = {
    "regions": RANDOM.normal(size=(2, 3, 8)).astype(np.float32),
    "question": np.int32([[3, 4, 5, 6], [7, 2, 0, 0]]),
}
RECURRENT = harness.compose("model=vqa_recurrent").model | {"hidden_dim": 8, "filter_dim": 12}


def built(settings, batch=BATCH, vocab_size=9, num_answers=5):
    keras.utils.set_random_seed(0)
    model = build("model", settings, vocab_size=vocab_size, num_answers=num_answers)
    model(batch)
    return model


def small(model):
    return harness.compose(f"model={model}", "model.hidden_dim=8").model


@pytest.mark.full
@pytest.mark.parametrize(
    ("recipe", "count"),
    [
        ("published_attention", 16_329_656),
        ("published_self_attention", 27_890_104),
        ("published_combined", 28_714_936),
        ("published_iterative", 32_913_336),
        ("published_recurrent", 44_811_192),
        ("published_recurrent_highway", 46_914_488),
        ("published_recurrent_gru", 40_604_600),
        ("published_recurrent_mix_before", 103_572_408),
        ("published_recurrent_small", 15_067_064),
    ],
)
def test_recipes_have_the_published_parameter_counts(recipe, count, zero_weights):
    config = harness.Composer().compose([f"experiment={recipe}"], with_inputs=False).config
    batch = {"regions": np.ones((1, 2, 2048), np.float32), "question": np.int32([[1]])}
    sizes = (config.data["max_words"] + 2, config.data["max_answers"] + 1)
    assert (
        sum(np.prod(w.shape) for w in built(config.model, batch, *sizes).trainable_weights) == count
    )


@pytest.mark.parametrize(
    "settings",
    [
        *map(small, MODELS),
        *(RECURRENT | {"recurrence": kind} for kind in ("highway", "gru", "act")),
        RECURRENT | {"mix_before_layers": 1},
        RECURRENT | {"norm_position": "after"},
    ],
)
def test_padded_regions_and_words_change_nothing(settings):
    model = built(settings)
    for weight in model.weights:  # Zero biases would hide a missing mask.
        weight.assign_add(RANDOM.normal(0, 0.2, weight.shape))
    padded = {
        "regions": np.pad(BATCH["regions"], [(0, 0), (0, 2), (0, 0)]),
        "question": np.pad(BATCH["question"], [(0, 0), (0, 3)]),
    }
    with record("end_points") as found:
        logits = model(padded)["logits"]
    np.testing.assert_allclose(logits, model(BATCH)["logits"], atol=2e-5)
    np.testing.assert_array_equal(found["end_points"]["attention"][:, 3:], 0)
    assert (found["end_points"]["attention"][:, :3].numpy() > 0).all()


NEEDS = {
    "highway_gate_inputs": {"recurrence": "highway"},
    "highway_coupled": {"recurrence": "highway"},
    "gru_ffn": {"recurrence": "gru"},
    "act_epsilon": {"recurrence": "act"},
}
OTHER_VALUES = {
    "recurrence": "highway",
    "highway_gate_inputs": "sti",
    "combine": "product",
    "norm_position": "after",
    "act_epsilon": 0.6,
    "max_question_length": 2,
    "num_heads": 2,
}


@pytest.mark.full
@pytest.mark.parametrize("model", MODELS)
def test_every_key_changes_the_model(model):
    def logits(settings):
        return built(settings)(BATCH, training=True)["logits"].numpy()

    defaults = small(model)
    unchanged = logits(defaults)
    np.testing.assert_array_equal(logits(defaults), unchanged)  # Chance alone changes nothing.
    for key, value in defaults.items():
        if key in ("_target_", "spec", "backbone", "modulation"):  # That one starts neutral.
            continue
        if key.endswith("dropout"):
            other = 0.5
        else:
            other = not value if isinstance(value, bool) else OTHER_VALUES.get(key)
            other = other if other is not None else 4 if value is None else 2 * value + (not value)
        base = defaults | NEEDS.get(key, {})
        expected = logits(base) if key in NEEDS else unchanged
        assert not np.allclose(expected, logits(base | {key: other}), atol=1e-5), key


@pytest.mark.parametrize("position", ["before", "after"])
def test_a_stack_normalises_before_or_after_each_sublayer(position):
    settings = LayerSettings(8, 12, 1, 0.0, None, None, position)
    stack = Stack(settings, 1, cross=True, norm_names=encoder_norm_names("e"), name="stack")
    x, source = BATCH["regions"], RANDOM.normal(size=(2, 5, 8)).astype(np.float32)
    stack(x, source=source)
    for weight in stack.weights:
        weight.assign_add(RANDOM.normal(0, 0.2, weight.shape))
    with record("norms") as found:
        result, _ = stack(x, source=source)
    w = {name.removeprefix("layer_0/"): v.numpy() for name, v in named_weights(stack).items()}

    def norm(name, x):
        standard = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-6)
        return standard * w.pop(f"{name}/gamma") + w.pop(f"{name}/beta")

    def dense(name, x):
        return x @ w.pop(f"{name}/kernel") + w.pop(f"{name}/bias", 0)

    def attend(name, x, memory):
        scores = np.exp(dense(f"{name}/query", x) @ dense(f"{name}/key", memory).mT / 8**0.5)
        mixed = scores / scores.sum(-1, keepdims=True) @ dense(f"{name}/value", memory)
        return dense(f"{name}/output", mixed)

    branches = {
        "self": lambda x: attend("self_attention", x, x),
        "cross": lambda x: attend("cross_attention", x, source),
        "ffn": lambda x: dense("ffn/outer", np.maximum(dense("ffn/inner", x), 0)),
    }
    for name, branch_of in branches.items():
        branch = branch_of(norm(f"{name}_norm", x) if position == "before" else x)
        x = x + branch if position == "before" else norm(f"{name}_norm", x + branch)
        for mark, value in zip(encoder_norm_names("e")[name], (branch, x), strict=True):
            expected = np.linalg.norm(value, axis=-1)
            np.testing.assert_allclose(found["norms"][f"{mark}_0"], expected, rtol=1e-4)
    np.testing.assert_allclose(result, norm("norm", x) if position == "before" else x, atol=1e-5)
    assert not w  # No variable is idle.


@pytest.mark.parametrize("model", [name for name in MODELS if name != "vqa_attention"])
def test_normalising_after_keeps_the_norms_and_gives_each_variable_a_gradient(model):
    stored = {key: value for key, value in small(model).items() if key != "norm_position"}
    before, after = built(stored), built(stored | {"norm_position": "after"})
    np.testing.assert_array_equal(before(BATCH)["logits"], built(small(model))(BATCH)["logits"])
    with record("norms") as marks:
        before(BATCH)
    with record("norms") as found, tf.GradientTape() as tape:
        logits = after(BATCH)["logits"]
    assert list(found["norms"]) == list(marks["norms"])
    assert all(g is not None for g in tape.gradient(logits, after.trainable_weights))
    final_norms = [name for name in named_weights(before) if "coder/norm/" in name]
    assert len(final_norms) == 4
    assert named_weights(after).keys() == named_weights(before).keys() - final_norms


def test_modulation_starts_neutral_and_sees_only_what_tells_images_apart():
    model = built(small("vqa_attention") | {"modulation": 0.5, "dropout": 0.0})
    regions = RANDOM.normal(size=(4, 3, 8)).astype("f4")
    weights = np.tile(np.float32([0, 1, 0]), (4, 1))
    assert (model.modulation(regions, weights, training=True).numpy() == 1).all()
    before, kernel = model(BATCH)["logits"], RANDOM.normal(size=model.modulation.dense.kernel.shape)
    model.modulation.dense.kernel.assign(kernel)
    seen = regions[:, 1]
    expected = 1 + 0.5 * (seen - seen.mean(0)) / np.sqrt(seen.var(0) + 1e-3) @ kernel
    found = model.modulation(regions + 5, weights, training=True)
    np.testing.assert_allclose(found, expected, atol=1e-4)
    assert not np.allclose(model(BATCH)["logits"], before, atol=1e-3)


def test_iterative_rounds_feed_each_other():
    model = built(small("vqa_iterative") | {"num_steps": 2})
    with record("norms", "end_points") as found:
        model(BATCH)
    words = model.embedding(BATCH["question"]) + timing_signal(4, 8)
    sequence = tf.concat([model.region_projection(BATCH["regions"]), words], axis=1)
    real = tf.concat([tf.ones((2, 3), bool), BATCH["question"] != 0], axis=1)
    query = tf.tile(8**0.5 * model.query[None, None], [2, 1, 1])
    for _ in range(2):
        sequence, _ = model.encoder(sequence, real=real, source=query)
        query, _ = model.decoder(query, source=sequence, source_real=real)
    np.testing.assert_allclose(found["end_points"]["fused"], query[:, 0], atol=1e-5)
    assert {"decoder_ffn_post_0", "step_1/decoder_ffn_post_0"} <= found["norms"].keys()


class NumpyEncoder:
    """The recurrences that no reference folder covers, written out from their definitions."""

    def __init__(self, **settings):
        model = built(RECURRENT | settings)
        self.layers = named_layers(model.encoder)
        for weight in model.encoder.weights:
            weight.assign_add(RANDOM.normal(0, 0.1, weight.shape))
        self.weights = {name: w.numpy() for name, w in named_weights(model.encoder).items()}
        self.first, self.positions = BATCH["regions"], timing_signal(3, 8).astype(np.float32)
        self.output = model.encoder(self.first, self.positions)[0]

    def block(self, x, name="block"):
        return self.layers[name](np.float32(x), real=None, memory=None, label="")[0].numpy()

    def signalled(self, x, step):
        return x + self.positions + 8**0.5 * self.weights["step_signal"][step]

    def norm(self, x, name):
        normed = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-6)
        return normed * self.weights[f"{name}/gamma"] + self.weights[f"{name}/beta"]

    def gate(self, x, name):
        return 1 / (1 + np.exp(-x @ self.weights[f"{name}/kernel"] - self.weights[f"{name}/bias"]))

    def assert_ends_in(self, state):
        np.testing.assert_allclose(self.output, self.norm(state, "norm"), atol=2e-5)


def test_act_equals_a_loop_that_stops_when_all_positions_have_halted():
    encoder = NumpyEncoder(recurrence="act", num_steps=12)
    state, output, halted, steps = encoder.first, 0, np.zeros((2, 3, 1)), 0
    while steps < 12 and (halted < 0.99).any():
        state = encoder.signalled(state, steps)
        p = encoder.gate(state, "halting")
        weight = np.where(halted >= 1, 0, np.where(halted + p <= 0.99, p, 1 - halted))
        halted, state, steps = halted + weight, encoder.block(state), steps + 1
        output = weight * state + (1 - weight) * output
    assert steps > 1
    encoder.assert_ends_in(output)


def test_mix_before_feeds_untied_layers_into_the_recurrence():
    encoder = NumpyEncoder(mix_before_layers=2)
    state = encoder.block(encoder.block(encoder.first + encoder.positions, "mix_0"), "mix_1")
    for step in range(2):
        state = encoder.block(encoder.signalled(state, step))
    encoder.assert_ends_in(state)


def test_an_uncoupled_highway_normalises_its_inputs_twice():
    encoder = NumpyEncoder(recurrence="highway", highway_gate_inputs="sti", highway_coupled=False)
    state = encoder.first
    for step in range(2):
        new = encoder.block(encoder.signalled(state, step))
        read, gates = [state, new, encoder.first], []
        for gate in ("transform", "carry"):
            read = [encoder.norm(x, f"{gate}/norm_{index}") for index, x in enumerate(read)]
            gates.append(encoder.gate(np.concatenate(read, axis=-1), f"{gate}/gate"))
        state = gates[0] * new + gates[1] * state
    encoder.assert_ends_in(state)


def test_the_layer_normed_lstm_carries_its_normalised_cell():
    lstm = built(small("vqa_attention") | {"lstm_layer_norm": True}).lstm
    kernel, words = lstm.gates.kernel.numpy(), BATCH["regions"]

    def norm(x):
        return (x - x.mean(-1, keepdims=True)) / x.std(-1, keepdims=True)

    cell = hidden = np.zeros((2, 8))
    for word in words.swapaxes(0, 1):
        i, g, f, o = map(norm, np.split(np.hstack([word, hidden]) @ kernel, 4, axis=-1))
        cell = norm(cell / (1 + np.exp(-f - 1)) + np.tanh(g) / (1 + np.exp(-i)))
        hidden = np.tanh(cell) / (1 + np.exp(-o))
    np.testing.assert_allclose(lstm(words, np.ones((2, 3), bool)), hidden, atol=1e-5)
