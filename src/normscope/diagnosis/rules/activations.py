"""Hidden activations, attention and batch norm that hold a model back, and norms that grow."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator

import numpy as np

from normscope.diagnosis import heads, keras_layers, remedies
from normscope.diagnosis.evidence import SUSTAINED, UPDATE_TAGS, Evidence, first_row, sustained
from normscope.diagnosis.rule import finding, rule
from normscope.diagnosis.wording import and_others, number
from normscope.interface import CROSS_ENTROPIES
from normscope.runs import tags
from normscope.runs.findings import Cause, Finding, Remedy

_GROWTH = 2  # Times the n-fold growth that n additions to a residual stream can give.
_SATURATED = 0.5
_LARGE_FIRST_LOGIT, _LARGE_LOGIT = 20, 100  # Scaled by the root of the width, they start below 5.
_LOW_ENTROPY = 0.7  # As if spread over two keys.
_STALE = 0.5  # Standard deviations.
_LINEAR_KINDS = re.compile(
    "Dense|Conv[123]D|Embedding|Activation|Flatten|Reshape|Dropout|Rescaling|InputLayer|Add|"
    "Concatenate|(Batch)?Normalization|(Global)?AveragePooling[123]D|Sequential|Functional"
)
_CAUSE: Cause = "hidden_activation"


@rule("hidden_softmax")
def hidden_softmax(evidence: Evidence) -> Iterator[Finding]:
    """A softmax that weighs other values, as a gate does, is meant."""
    outcome, layers = evidence.outcome, evidence.task.layers.values()
    has_own_code = any(layer.is_custom for layer in layers)
    hidden = [n for n in _hidden_with(evidence, "softmax") if not evidence.layer(n).weighs_values]
    may_be_a_gate = has_own_code or evidence.layers_of_kind("Multiply", "Dot")
    # Only a run that has followed the model's graph can tell.
    if (
        hidden
        and (evidence.task.output_layers or not may_be_a_gate)
        and evidence.had_time
        and not outcome.has_learnt
    ):
        text = "Its softmax makes its units share a total of 1, so little passes through."
        text += f"{and_others(hidden, hidden[0])} {outcome.in_words()}"
        relus, tag = keras_layers.hidden_relus(evidence, "softmax"), f"{tags.NORMS}/{hidden[0]}"
        fix = remedies.change(evidence, 'Use activation="relu" in hidden layers.', relus)
        yield finding("hidden_softmax", _CAUSE, None, hidden[0], text, tag, fix)


@rule("saturation", "deep_sigmoids", reads=[tags.SATURATION])
def saturation(evidence: Evidence) -> Iterator[Finding]:
    outcome, shares = evidence.outcome, evidence.at_end(tags.SATURATION)
    if not evidence.had_time or not (outcome.is_poor or outcome.skill < 0.6):
        return
    hidden = [name for name in shares if name not in evidence.output_layers]
    flat = [name for name in hidden if shares[name] > _SATURATED]
    sigmoids = _hidden_with(evidence, "sigmoid")
    relus = keras_layers.hidden_relus(evidence, "sigmoid", "hard_sigmoid", *["tanh"] * bool(flat))
    fixes = (
        remedies.change(evidence, "Use a ReLU in hidden layers.", relus),
        remedies.scale_odd_inputs(evidence, "Normalise their inputs."),
    )
    if flat:
        where, tag = flat[0], f"{tags.SATURATION}/{flat[0]}"
        steps, values = evidence.curves[tag]
        text = f"{shares[where]:.0%} of its outputs are where the activation is flat."
        text += and_others(flat, where)
        step = evidence.onset(steps[np.argmax(values > _SATURATED)])
        yield finding("saturation", _CAUSE, step, where, text, tag, *fixes)
    elif len(sigmoids) >= 3:
        text = (
            f"It is the first of {len(sigmoids)} sigmoid layers, and each passes on at most a "
            f"quarter of the gradient. {outcome.in_words()}"
        )
        tag = f"{tags.GRADIENTS}/{sigmoids[0]}/kernel"
        yield finding("deep_sigmoids", _CAUSE, None, sigmoids[0], text, tag, *fixes)


@rule("no_activation", reads=UPDATE_TAGS)
def no_activation(evidence: Evidence) -> Iterator[Finding]:
    outcome, kernels = evidence.outcome, list(evidence.at_start(tags.KERNEL_GAIN))
    if not (is_linear_stack(evidence) and kernels):
        return
    has_settled = evidence.had_time and outcome.recent_gain < 0.05 and evidence.total_update > 0.1
    is_stack = len(kernels) > 1 and (outcome.skill < 0.8 or outcome.is_poor)
    if is_stack and has_settled and not outcome.has_learnt:
        text = (
            f"No activation stands between the model's {len(kernels)} layers, so together they are "
            f"one linear map. {outcome.in_words()}"
        )
        relus = keras_layers.hidden_relus(evidence, "linear")
        fix = remedies.change(evidence, 'Give the hidden layers activation="relu".', relus)
        yield finding("no_activation", _CAUSE, None, kernels[0], text, tags.LOSS, fix)


def is_linear_stack(evidence: Evidence) -> bool:
    hidden = [
        layer for path, layer in evidence.task.layers.items() if path not in evidence.output_layers
    ]
    is_linear = all(
        _LINEAR_KINDS.fullmatch(layer.kind) and layer.activation in (None, "linear")
        for layer in hidden
    )
    return bool(hidden) and is_linear and not any(layer.is_custom for layer in hidden)


@rule("dead_units", reads=[tags.NORMS])
def dead_output(evidence: Evidence) -> Iterator[Finding]:
    for name, term in evidence.task.terms.items():
        steps, norms = evidence.curves[f"{tags.NORMS}/{term.layer}"]
        is_off = term.functions[-1:] == ["relu"] and len(norms) >= SUSTAINED
        if is_off and not norms[-SUSTAINED:].any() and evidence.outcome.is_poor:
            text = "Its ReLU gives 0 for every example, so no gradient gets back into the model."
            fix, tag = heads.activate(evidence, name, "linear"), f"{tags.NORMS}/{term.layer}"
            if term.kind in CROSS_ENTROPIES and not term.from_logits:
                fix = heads.usual_head(evidence, name)
            step = int(steps[np.argmax(norms == 0)])
            yield finding("dead_units", "final_activation", step, term.layer, text, tag, fix)


@rule("sharp_attention", reads=[tags.ATTENTION_LOGIT_MAX, tags.ATTENTION_ENTROPY])
def sharp_attention_at_the_start(evidence: Evidence) -> Iterator[Finding]:
    # A pretrained model may attend sharply, but then it does not start at chance.
    if not evidence.outcome.skill_between(0.0, 0.0) > 0.3:
        fix = "Divide the logits by the square root of the keys' width."
        yield from _sharp_attention(evidence, evidence.at_start, _LARGE_FIRST_LOGIT, fix)


@rule("sharp_attention", reads=[tags.ATTENTION_LOGIT_MAX, tags.ATTENTION_ENTROPY])
def sharp_attention(evidence: Evidence) -> Iterator[Finding]:
    fix = "Normalise queries and keys, and check that the logits are scaled by their width."
    yield from _sharp_attention(evidence, evidence.at_end, _LARGE_LOGIT, fix)


@rule("stale_statistics", reads=[tags.NORMALIZATION_GAP, tags.GRADIENTS])
def stale_statistics(evidence: Evidence) -> Iterator[Finding]:
    """Only in the end: moving averages always lag at first. A frozen layer does not use batches."""
    outcome = evidence.outcome
    gaps = {
        name: float(np.median(evidence.curves[f"{tags.NORMALIZATION_GAP}/{name}"].values[-2:]))
        for name in evidence.at_end(tags.NORMALIZATION_GAP)
        if name in evidence.trained_layers
    }
    stale = [name for name, gap in gaps.items() if gap > _STALE]
    if not stale or not evidence.had_time or outcome.is_adversarial or outcome.has_blown_up:
        return
    where = max(stale, key=gaps.__getitem__)
    momentum = evidence.layer(where).momentum or 0.0
    remainder = momentum**outcome.steps  # Of the statistics that it had when it began to train.
    is_unvalidated = np.isnan(outcome.validation_gap)
    if not (outcome.validation_gap > 0.1 or (is_unvalidated and remainder > 0.2)):
        return
    text = (
        f"Its moving statistics put a value {number(gaps[where], 2)} standard deviations from "
        "where the batch's do, so the model differs outside training."
    ) + and_others(stale, where)
    fixes: list[Remedy | str] = [
        remedies.scale(evidence, "Use larger, shuffled batches.", 4, "trainer.batch_size"),
        "Normalise by layer or by group.",
    ]
    if remainder > 0.01:
        text += f" With momentum {momentum:.4g}, {remainder:.0%} of their initial values remain."
        fixes = [remedies.train_longer(evidence)]
        if momentum > 0.9:
            lower = dict.fromkeys(remedies.model_keys(evidence, "momentum", momentum), 0.9)
            lower |= keras_layers.of_kind(evidence, "BatchNormalization", momentum=0.9)
            fixes.insert(0, remedies.change(evidence, "Give batch norm momentum=0.9.", lower))
    tag = f"{tags.NORMALIZATION_GAP}/{where}"
    yield finding("stale_statistics", "normalization_statistics", None, where, text, tag, *fixes)


@rule("recurrent_growth", reads=[tags.NORMS])
def recurrent_growth(evidence: Evidence) -> Iterator[Finding]:
    names = evidence.curves.names(tags.NORMS)
    if any(name.endswith(f"/{tags.INNER_GRADIENT}") for name in names):
        return  # Those steps are an inner optimizer's, which is meant to move things.
    sequences: dict[tuple[str, str, str], dict[int, str]] = defaultdict(dict)
    for name in names:
        for match in re.finditer(r"(step|call)_(\d+)", name):
            sequence = name[: match.start()], match[1], name[match.end() :]
            sequences[sequence][int(match[2])] = f"{tags.NORMS}/{name}"
    found = []
    for (prefix, word, suffix), members in sequences.items():
        in_order = [members[index] for index in sorted(members)]
        if word == "call" and len(in_order) < 3:  # Two calls are the two sides of a pair.
            continue
        steps, norms = evidence.curves.table(in_order)
        growth = norms[:, -1] / norms[:, 0]
        row = first_row(sustained(np.isfinite(growth) & (growth > _GROWTH * len(in_order))))
        if row is not None:
            shown = norms[row + SUSTAINED - 1]
            text = (
                f"The mean norm grows from {number(shown[0])} at the first of {len(in_order)} "
                f"recurrent steps to {number(shown[-1])} at the last."
            )
            fix = "Normalise the state between steps, gate its update, or take fewer steps."
            where = f"{prefix}{suffix.lstrip('/')}".rstrip("/_") or "model"
            cause: Cause = "hidden_activation" if row else "initialization"
            step, tag = int(steps[row]), in_order[-1]
            found.append(finding("recurrent_growth", cause, step, where, text, tag, fix))
    yield from sorted(found, key=lambda one: one.step)[:1]


def _sharp_attention(
    evidence: Evidence, read: Callable[[str], dict[str, float]], limit: float, fix: str
) -> Iterator[Finding]:
    logits, entropies = read(tags.ATTENTION_LOGIT_MAX), read(tags.ATTENTION_ENTROPY)
    sharp = [n for n, logit in logits.items() if logit > limit and entropies[n] < _LOW_ENTROPY]
    if sharp and not evidence.outcome.has_learnt:
        where, tag = sharp[0], f"{tags.ATTENTION_LOGIT_MAX}/{sharp[0]}"
        steps, values = evidence.curves[tag]
        text = (
            f"Its logits reach {number(logits[where])}, and its entropy is "
            f"{number(entropies[where], 2)}. A query sees about one key, and next to no gradient "
            "can change which."
        ) + and_others(sharp, where)
        if evidence.layer(where).kind == "MultiHeadAttention":  # It scales its logits itself.
            fix = f"Normalise the input of {where}, for example with LayerNormalization."
        step = evidence.onset(steps[np.argmax(values > limit)])
        yield finding("sharp_attention", "attention_scale", step, where, text, tag, fix)


def _hidden_with(evidence: Evidence, activation: str) -> list[str]:
    return [
        path
        for path, layer in evidence.task.layers.items()
        if layer.activation == activation and path not in evidence.output_layers
    ]
