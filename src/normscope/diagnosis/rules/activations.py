"""Hidden activations, attention and batch norm that hold a model back, and norms that grow."""

import re
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from normscope.diagnosis.evidence import SUSTAINED, Evidence, and_others, first_row, held
from normscope.runs.findings import Cause, Finding

_GROWTH = 2  # Times the n-fold growth that n additions to a residual stream can give.
_SATURATED = 0.5
_LARGE_FIRST_LOGIT, _LARGE_LOGIT = 20, 100  # Scaled by the root of the width, they start below 5.
_LOW_ENTROPY = 0.7  # As if spread over two keys.
_STALE = 0.5  # Standard deviations.
_LINEAR_KINDS = re.compile(
    "Dense|Conv[123]D|Embedding|Activation|Flatten|Reshape|Dropout|Rescaling|InputLayer|Add|"
    "Concatenate|(Batch)?Normalization|(Global)?AveragePooling[123]D|Sequential|Functional"
)
_MIXING_KINDS = ("Multiply", "Dot")


def hidden_softmax(evidence: Evidence) -> Iterator[Finding]:
    """A softmax that weighs other values, as a gate does, is meant."""
    layers, outcome = evidence.task.layers.values(), evidence.outcome
    may_be_a_gate = any(layer.is_custom or layer.kind in _MIXING_KINDS for layer in layers)
    hidden = _hidden_with(evidence, "softmax")
    if hidden and not may_be_a_gate and evidence.had_time and not outcome.has_learnt:
        text = "Its softmax makes its units share a total of 1, so little passes through."
        text += f"{and_others(hidden, hidden[0])} {outcome.in_words()}"
        advice = 'Use activation="relu" in hidden layers.'
        yield _of_activation("hidden_softmax", 1, hidden[0], text, advice, f"norms/{hidden[0]}")


def saturation(evidence: Evidence) -> Iterator[Finding]:
    outcome, shares = evidence.outcome, evidence.at_end("saturation")
    if not evidence.had_time or not (outcome.is_poor or outcome.skill < 0.6):
        return
    hidden = [name for name in shares if name not in evidence.output_layers]
    flat = [name for name in hidden if shares[name] > _SATURATED]
    sigmoids = _hidden_with(evidence, "sigmoid")
    advice = "Use a ReLU in hidden layers, or normalise their inputs."
    if flat:
        where, tag = flat[0], f"saturation/{flat[0]}"
        steps, values = evidence.curves[tag]
        text = f"{shares[where]:.0%} of its outputs are where the activation is flat."
        step = int(steps[np.argmax(values > _SATURATED)])
        yield _of_activation("saturation", step, where, text + and_others(flat, where), advice, tag)
    elif len(sigmoids) >= 3:
        text = (
            f"It is the first of {len(sigmoids)} sigmoid layers, and each passes on at most a "
            f"quarter of the gradient. {outcome.in_words()}"
        )
        tag = f"gradients/{sigmoids[0]}/kernel"
        yield _of_activation("deep_sigmoids", 1, sigmoids[0], text, advice, tag)


def no_activation(evidence: Evidence) -> Iterator[Finding]:
    outcome, kernels = evidence.outcome, list(evidence.at_start("kernel_gain"))
    hidden = [
        layer for path, layer in evidence.task.layers.items() if path not in evidence.output_layers
    ]
    is_linear = all(
        _LINEAR_KINDS.fullmatch(layer.kind) and layer.activation in (None, "linear")
        for layer in hidden
    )
    if not (hidden and is_linear and kernels) or any(layer.is_custom for layer in hidden):
        return
    has_settled = evidence.had_time and outcome.recent_gain < 0.05 and evidence.travel > 0.1
    is_stack = len(kernels) > 1 and (outcome.skill < 0.8 or outcome.is_poor)
    if is_stack and has_settled and not outcome.has_learnt:
        text = (
            f"No activation stands between the model's {len(kernels)} layers, so together they are "
            f"one linear map. {outcome.in_words()}"
        )
        advice = 'Give the hidden layers activation="relu".'
        yield _of_activation("no_activation", 1, kernels[0], text, advice, "losses/total")


def dead_output(evidence: Evidence) -> Iterator[Finding]:
    for term in evidence.task.terms.values():
        steps, norms = evidence.curves[f"norms/{term.layer}"]
        is_off = term.functions[-1:] == ["relu"] and len(norms) >= SUSTAINED
        if is_off and not norms[-SUSTAINED:].any() and evidence.outcome.is_poor:
            text = "Its ReLU gives 0 for every example, so no gradient gets back into the model."
            advice, tag = "Take the ReLU out of the last layer.", f"norms/{term.layer}"
            step = int(steps[np.argmax(norms == 0)])
            yield Finding(
                "dead_units", step, term.layer, text, advice, tag, cause="final_activation"
            )


def sharp_attention_at_the_start(evidence: Evidence) -> Iterator[Finding]:
    logits = evidence.at_start("attention_logit_max")
    entropies = evidence.at_start("attention_entropy")
    # A pretrained model may attend sharply, but then it does not start at chance.
    if not evidence.outcome.skill_between(0.0, 0.0) > 0.3:
        advice = "Divide the logits by the square root of the keys' width."
        yield from _sharp_attention(evidence, logits, entropies, _LARGE_FIRST_LOGIT, advice)


def sharp_attention(evidence: Evidence) -> Iterator[Finding]:
    logits, entropies = evidence.at_end("attention_logit_max"), evidence.at_end("attention_entropy")
    advice = "Normalise queries and keys, and check that the logits are scaled by their width."
    yield from _sharp_attention(evidence, logits, entropies, _LARGE_LOGIT, advice)


def stale_statistics(evidence: Evidence) -> Iterator[Finding]:
    """Only in the end: moving averages always lag at first. A frozen layer does not use batches."""
    outcome = evidence.outcome
    gaps = {
        name: float(np.median(evidence.curves[f"normalization_gap/{name}"].values[-2:]))
        for name in evidence.at_end("normalization_gap")
        if name in evidence.trained_layers
    }
    stale = [name for name, gap in gaps.items() if gap > _STALE]
    if not stale or not evidence.had_time or outcome.is_adversarial or outcome.has_blown_up:
        return
    where = max(stale, key=gaps.__getitem__)
    momentum = evidence.layer(where).momentum or 0.0
    remainder = momentum ** int(evidence.curves.steps[-1])  # Of the initial statistics.
    is_unvalidated = np.isnan(outcome.validation_gap)
    if not (outcome.validation_gap > 0.1 or (is_unvalidated and remainder > 0.2)):
        return
    text = (
        f"Its moving statistics put a value {gaps[where]:.2g} standard deviations from where the "
        f"batch's do, so the model differs outside training.{and_others(stale, where)}"
    )
    advice = "Use larger, shuffled batches, or a normalisation by layer or by group."
    if remainder > 0.01:
        text += f" With momentum {momentum:.4g}, {remainder:.0%} of their initial values remain."
        advice = evidence.advice(
            train="Raise trainer.steps, or lower that layer's momentum.",
            watch="Give BatchNormalization momentum=0.9, or train for longer.",
        )
    tag, step = f"normalization_gap/{where}", evidence.first_step
    yield Finding(
        "stale_statistics", step, where, text, advice, tag, cause="normalization_statistics"
    )


def recurrent_growth(evidence: Evidence) -> Iterator[Finding]:
    if any(name.endswith("/inner_gradient") for name in evidence.curves.names("norms")):
        return  # Those steps are an inner optimizer's, which is meant to move things.
    families: dict[tuple[str, str, str], dict[int, str]] = defaultdict(dict)
    for name in evidence.curves.names("norms"):
        for match in re.finditer(r"(step|call)_(\d+)", name):
            family = name[: match.start()], match[1], name[match.end() :]
            families[family][int(match[2])] = f"norms/{name}"
    found = []
    for (prefix, word, suffix), members in families.items():
        tags = [members[index] for index in sorted(members)]
        if word == "call" and len(tags) < 3:  # Two calls are the two sides of a pair.
            continue
        steps, norms = evidence.curves.table(tags)
        growth = norms[:, -1] / norms[:, 0]
        row = first_row(held(np.isfinite(growth) & (growth > _GROWTH * len(tags))))
        if row is not None:
            shown = norms[row + SUSTAINED - 1]
            text = (
                f"The mean norm grows from {shown[0]:.3g} at the first of {len(tags)} recurrent "
                f"steps to {shown[-1]:.3g} at the last."
            )
            advice = "Normalise the state between steps, gate its update, or take fewer steps."
            where = f"{prefix}{suffix.lstrip('/')}".rstrip("/_") or "model"
            cause: Cause = "hidden_activation" if row else "initialization"
            step = int(steps[row])
            found.append(
                Finding("recurrent_growth", step, where, text, advice, tags[-1], cause=cause)
            )
    yield from sorted(found, key=lambda finding: finding.step)[:1]


def _sharp_attention(
    evidence: Evidence,
    logits: dict[str, float],
    entropies: dict[str, float],
    limit: float,
    advice: str,
) -> Iterator[Finding]:
    sharp = [n for n, logit in logits.items() if logit > limit and entropies[n] < _LOW_ENTROPY]
    if sharp and not evidence.outcome.has_learnt:
        where, tag = sharp[0], f"attention_logit_max/{sharp[0]}"
        steps, values = evidence.curves[tag]
        text = (
            f"Its logits reach {logits[where]:.3g} and its entropy is {entropies[where]:.2g}: a "
            "query sees about one key, and next to no gradient can change which."
        ) + and_others(sharp, where)
        step = int(steps[np.argmax(values > limit)])
        yield Finding("sharp_attention", step, where, text, advice, tag, cause="attention_scale")


def _hidden_with(evidence: Evidence, activation: str) -> list[str]:
    return [
        path
        for path, layer in evidence.task.layers.items()
        if layer.activation == activation and path not in evidence.output_layers
    ]


def _of_activation(kind: str, step: int, where: str, text: str, advice: str, tag: str) -> Finding:
    return Finding(kind, step, where, text, advice, tag, cause="hidden_activation")
