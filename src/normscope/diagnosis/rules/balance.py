"""One term or player that wins outright, and outputs that then stop depending on the input."""

import re
from collections.abc import Iterator

import numpy as np

from normscope.config.fields import as_list
from normscope.diagnosis import heads, remedies
from normscope.diagnosis.curves import Curve
from normscope.diagnosis.evidence import Evidence, onset_of_lasting, sustained
from normscope.diagnosis.rule import finding, rule
from normscope.diagnosis.wording import from_to, number
from normscope.patterns import matches
from normscope.runs import tags
from normscope.runs.findings import Cause, Finding

_FLAT_DEPTH, _FORMED_DEPTH = 0.01, 0.05
_USUAL_SMOOTHNESS = 0.05  # A hundredth of an absurd weight may still flatten the depth.
_STEPS_TO_FORM_DEPTH = 1000  # Depth stays flat until the poses are roughly right.
_ALIKE = 0.05  # The share of an output's size that differs from example to example.
_WON = 0.1  # Of a player's first loss, which is about its loss at chance.
_VANISHED = 0.02  # Of a term's peak.
_KL = re.compile(r"(\b|_)kld?(\b|_)", re.IGNORECASE)
_EMPTY_CODE = 0.01  # Nats.
_STARVED = 0.02  # Of another head's gradient norm.
_CAUSE: Cause = "loss_balance"


@rule("one_player_wins", reads=[tags.LOSSES])
def one_player_wins(evidence: Evidence) -> Iterator[Finding]:
    if not evidence.outcome.is_adversarial or evidence.outcome.steps < 100:
        return
    terms = _terms(evidence)
    # A cross-entropy begins near 0.69, and a squared error against 0 and 1 near 0.5.
    players = [name for name, curve in terms.items() if 0.2 < curve.first < 3]
    changes = {name: terms[name].late_mean / terms[name].first for name in players}
    winners = [name for name in players if 0 <= changes[name] < _WON]
    losers = [name for name in players if changes[name] > 2]
    is_outright = any(changes[name] < _WON / 10 for name in winners)
    if winners and (losers or winners == players or is_outright) and evidence.had_time:
        # The user's own names come before those of Keras' loss objects.
        winner = min(winners, key=lambda name: name in evidence.task.terms)
        curve, tag = terms[winner], f"{tags.LOSSES}/{winner}"
        text = f"It fell {from_to(curve.first, curve.late_mean)}"
        if losers:
            loser = min(losers, key=lambda name: name in evidence.task.terms)
            text += f", while {tags.LOSSES}/{loser} rose to {number(terms[loser].late_mean, 2)}"
        sentence = "Give the winner's optimizer a lower learning_rate than the other's."
        fix = remedies.scale(evidence, sentence, 0.1, _rate_key(evidence, winner))
        step = int(curve.steps[np.argmax(curve.values < _WON * curve.first)])
        yield finding("one_player_wins", _CAUSE, step, tag, f"{text}.", tag, fix)


@rule("vanished_term", reads=[tags.LOSSES, tags.NORMS, tags.NORMS_SPREAD])
def vanished_term(evidence: Evidence) -> Iterator[Finding]:
    """Such as a KL term, which is 0 once the code says nothing about the input."""
    outcome = evidence.outcome
    is_blank = outcome.is_poor if outcome.terms else bool(_collapsed(evidence, loss_fell=False))
    if outcome.is_adversarial or outcome.has_blown_up or not evidence.had_time:
        return
    for name, curve in _terms(evidence).items():
        tag, sizes = f"{tags.LOSSES}/{name}", abs(curve.values)
        if name in outcome.terms or tag == tags.WEIGHT_DECAY_LOSS:
            continue
        row = onset_of_lasting(sizes < _VANISHED * sizes.max()) if is_blank else None
        sign = "the output has stopped depending on the input"
        if row is None and _KL.search(name) and not (outcome.has_learnt or outcome.skill > 0.5):
            row = onset_of_lasting(sizes < min(_EMPTY_CODE, sizes.max() / 2))
            sign = "a code with so little divergence says next to nothing about the input"
        if row is not None and outcome.last_loss > 3 * abs(curve.late_mean):
            text = f"It fell {from_to(sizes.max(), curve.late_mean)}, and {sign}."
            cause, sentence = _CAUSE, f"Give {name} less weight, or average it if it is summed."
            fixes = [remedies.scale(evidence, sentence, 0.1, f"loss.{name}")]
            is_regularized = any(layer.is_regularized for layer in evidence.task.layers.values())
            if tag == tags.AUXILIARY_LOSS and is_regularized:
                cause = "regularization"
                fixes = remedies.lower_penalty(
                    evidence, "the activity_regularizer", of_outputs=True
                )
            yield finding("vanished_term", cause, int(curve.steps[row]), tag, text, tag, *fixes)
            return


@rule("starved_head", reads=[tags.GRADIENTS])
def starved_head(evidence: Evidence) -> Iterator[Finding]:
    outcome, gradients = evidence.outcome, evidence.gradients
    norms = dict(zip(gradients.names, gradients.values.sum(axis=0), strict=True))
    ends = {n: term.layer for n, term in evidence.task.terms.items() if term.layer in norms}
    ends = {name: layer for name, layer in ends.items() if name in outcome.terms}
    if len(set(ends.values())) < 2 or not evidence.had_time:
        return
    weak, *_, strong = sorted(ends, key=lambda name: norms[ends[name]])
    share = norms[ends[weak]] / norms[ends[strong]]
    if 0 < share < _STARVED and outcome.skill_of(weak) < min(0.6, outcome.skill_of(strong) - 0.2):
        text = (
            f"Its head gets {share:.1g} of the gradient that the head of {strong} gets, so the "
            f"shared layers serve that one. {outcome.in_words()}"
        )
        sentence = "Bring the terms to a like size, with loss_weights or by standardising targets."
        fix = heads.reweigh(evidence, sentence, weak, strong, share)
        tag = f"{tags.LOSSES}/{weak}"
        yield finding("starved_head", _CAUSE, None, tag, text, tag, fix)


@rule("depth_collapse", reads=[tags.NORMS])
def depth_collapse(evidence: Evidence) -> Iterator[Finding]:
    curves = evidence.curves
    for name in (n for n in curves.names(tags.NORMS) if n.endswith(tags.DISPARITY_SPREAD)):
        tag = f"{tags.NORMS}/{name}"
        steps, spread = curves[tag].finite()
        row = onset_of_lasting(spread < _FLAT_DEPTH)
        if row is None:
            continue
        # Flatter than an untrained net leaves it, so something has pressed it flat.
        is_flattened = spread[-1] < spread[0] / 10
        has_formed = sustained(spread[:row] > _FORMED_DEPTH).any()
        if has_formed or is_flattened or steps[-1] >= _STEPS_TO_FORM_DEPTH:
            text = f"A disparity map varies by only {spread[-1]:.1g} of its mean: it is blank."
            weight = min(0.01 * (evidence.settings.get("loss.smoothness") or 0), _USUAL_SMOOTHNESS)
            fixes = (
                remedies.change(
                    evidence, "Give smoothness less weight.", {"loss.smoothness": weight}
                ),
                "Check the intrinsics, and that the camera moves between frames.",
            )
            where, step = name.rpartition("/")[0], int(steps[row])
            yield finding("depth_collapse", _CAUSE, step, where, text, tag, *fixes)
            return


@rule("embedding_collapse", reads=[tags.NORMS, tags.NORMS_SPREAD])
def embedding_collapse(evidence: Evidence) -> Iterator[Finding]:
    if evidence.outcome.skill > 0.3:
        return
    for name, step, text in _collapsed(evidence, loss_fell=True)[-1:]:
        fix = "Check that batches hold negatives, and that the term which parts them has weight."
        if evidence.outcome.is_adversarial:
            fix = "Train the generator, which has one mode left, less often than its opponent."
        tag = f"{tags.NORMS_SPREAD}/{name}"
        yield finding("embedding_collapse", _CAUSE, step, name, text, tag, fix)


def _collapsed(evidence: Evidence, *, loss_fell: bool) -> list[tuple[str, int, str]]:
    """Outputs that are alike for all examples. With `loss_fell`, only if the loss fell with it."""
    curves, outcome, found = evidence.curves, evidence.outcome, []
    has_fallen = outcome.is_adversarial or outcome.last_loss < outcome.first_loss / 2
    outputs = _outputs(evidence) if not outcome.terms and (has_fallen or not loss_fell) else set()
    towers = _towers(evidence)
    for name in evidence.at_end(tags.NORMS_SPREAD):
        is_embedding = name.rpartition("/")[2].startswith(tags.EMBEDDING) or name in towers
        if not (is_embedding or name.partition("/call_")[0] in outputs):
            continue
        steps, spread = curves[f"{tags.NORMS_SPREAD}/{name}"]
        norms = curves.table([f"{tags.NORMS_SPREAD}/{name}", f"{tags.NORMS}/{name}"]).values
        distances = norms.prod(axis=1) if len(norms) == len(steps) else spread
        # Outputs that draw apart around a large mean have not collapsed.
        drew_apart = not is_embedding and distances[-1] > distances[0]
        aligned = None if drew_apart else onset_of_lasting(spread < _ALIKE)
        shrunk = onset_of_lasting(distances < _ALIKE / 2 * distances[0])
        if aligned is not None:
            text = (
                f"The outputs of a batch point nearly one way: their spread is {spread[-1]:.1g}, "
                "where unrelated directions give 1."
            )
            found.append((name, int(steps[aligned]), text))
        elif shrunk is not None and not outcome.terms:
            share = distances[-1] / distances[0]
            text = f"The outputs of a batch are only {share:.1g} as far apart as at first."
            found.append((name, int(steps[shrunk]), text))
    return found


def _outputs(evidence: Evidence) -> set[str]:
    """The outputs of the model, or of its parts if only those are called."""
    names = {name.partition("/call_")[0] for name in evidence.activation_order}
    outputs = {name for name in names if name.partition("/")[0] == "output"}
    return outputs or {name for name in names if "/" not in name}


def _towers(evidence: Evidence) -> list[str]:
    """The output of a part that runs on both sides of a pair or a triplet, if there is one."""
    calls = [name for name in evidence.activation_order if name.endswith("/call_1")]
    outermost = [name for name in calls if name.count("/") == 1 and name != "input/call_1"]
    return [] if evidence.outcome.is_adversarial else outermost[-1:]


def _terms(evidence: Evidence) -> dict[str, Curve]:
    names = [name for name in evidence.curves.names(tags.LOSSES) if name != "total"]
    return {name: evidence.curves[f"{tags.LOSSES}/{name}"] for name in names}


def _rate_key(evidence: Evidence, term: str) -> str:
    """The key of the learning rate with which `term` is minimised."""
    for key, patterns in evidence.settings.items():
        if key.endswith(".minimizes") and matches(term, as_list(patterns)):
            return f"{key.removesuffix('.minimizes')}.learning_rate"
    return "optimizer.learning_rate"
