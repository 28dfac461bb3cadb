"""One term or player that wins outright, and outputs that then stop depending on the input."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from normscope.diagnosis.evidence import Evidence, held, onset_of_lasting
from normscope.diagnosis.outcome import first, late
from normscope.runs.findings import Finding

_FLAT_DEPTH, _FORMED_DEPTH = 0.01, 0.05
_STEPS_TO_FORM_DEPTH = 1000  # Depth stays flat until the poses are roughly right.
_ALIKE = 0.05  # The share of an output's size that differs from example to example.
_WON = 0.1  # Of a player's first loss, which is about its loss at chance.
_VANISHED = 0.02  # Of a term's peak.
_STARVED = 0.02  # Of another head's gradient norm.


def one_player_wins(evidence: Evidence) -> Iterator[Finding]:
    if not evidence.outcome.is_adversarial or evidence.outcome.steps < 100:
        return
    curves, terms = evidence.curves, _terms(evidence)
    # A cross-entropy begins near 0.69, and a squared error against 0 and 1 near 0.5.
    players = [name for name, tag in terms.items() if 0.2 < first(curves[tag]) < 3]
    changes = {name: late(curves[terms[name]]) / first(curves[terms[name]]) for name in players}
    winners = [name for name in players if 0 <= changes[name] < _WON]
    losers = [name for name in players if changes[name] > 2]
    if winners and (losers or winners == players) and evidence.had_time:
        # The user's own names come before those of Keras' loss objects.
        winner = min(winners, key=lambda name: name in evidence.task.terms)
        tag = terms[winner]
        text = f"It fell from {first(curves[tag]):.2g} to {late(curves[tag]):.2g}"
        if losers:
            loser = min(losers, key=lambda name: name in evidence.task.terms)
            text += f", while {loser} rose to {late(curves[terms[loser]]):.2g}"
        advice = evidence.advice(
            train="Give the winner a lower learning_rate than the other, in optimizer.groups.",
            watch="Give the winner's optimizer a lower learning_rate than the other's, or fewer "
            "updates.",
        )
        step = int(curves[tag].steps[np.argmax(curves[tag].values < _WON * first(curves[tag]))])
        yield _finding("one_player_wins", step, tag, f"{text}.", advice, tag)


def vanished_term(evidence: Evidence) -> Iterator[Finding]:
    """Such as a KL term, which is 0 once the code says nothing about the input."""
    outcome, curves = evidence.outcome, evidence.curves
    terms = _terms(evidence)
    terms = {n: tag for n, tag in terms.items() if n not in outcome.terms and n != "weight_decay"}
    is_blank = outcome.is_poor if outcome.terms else bool(_collapsed(evidence, falls=False))
    if outcome.is_adversarial or outcome.has_blown_up or not (is_blank and evidence.had_time):
        return
    for name, tag in terms.items():
        steps, values = curves[tag]
        row = onset_of_lasting(abs(values) < _VANISHED * abs(values).max())
        if row is not None and outcome.last_loss > 3 * abs(late(curves[tag])):
            text = (
                f"It fell from {abs(values).max():.3g} to {late(curves[tag]):.2g}, and the output "
                "has stopped depending on the input."
            )
            advice = f"Give {name} less weight. Is it summed where the other term is averaged?"
            finding = _finding("vanished_term", int(steps[row]), tag, text, advice, tag)
            if name == "auxiliary" and _is_regularized(evidence):
                advice = "Lower the activity_regularizer by a factor of ten or more."
                finding = replace(finding, cause="regularization", advice=advice)
            yield finding
            return


def starved_head(evidence: Evidence) -> Iterator[Finding]:
    outcome, gradients = evidence.outcome, evidence.gradients
    norms = dict(zip(gradients.names, gradients.values.sum(axis=0), strict=True))
    heads = {n: term.layer for n, term in evidence.task.terms.items() if term.layer in norms}
    heads = {name: layer for name, layer in heads.items() if name in outcome.terms}
    if len(set(heads.values())) < 2 or not evidence.had_time:
        return
    weak, *_, strong = sorted(heads, key=lambda name: norms[heads[name]])
    share = norms[heads[weak]] / norms[heads[strong]]
    if 0 < share < _STARVED and outcome.skill_of(weak) < min(0.6, outcome.skill_of(strong) - 0.2):
        text = (
            f"Its head gets {share:.1g} of the gradient that the head of {strong} gets, so the "
            f"shared layers serve that one. {outcome.in_words()}"
        )
        advice = (
            "Bring the terms to a like size, with loss_weights or by standardising the targets."
        )
        tag = f"losses/{weak}"
        yield _finding("starved_head", evidence.first_step, tag, text, advice, tag)


def depth_collapse(evidence: Evidence) -> Iterator[Finding]:
    curves = evidence.curves
    for name in (n for n in curves.names("norms") if n.endswith("disparity/spread")):
        steps, spreads = curves.table([f"norms/{name}"])
        spread = spreads[:, 0]
        row = onset_of_lasting(spread < _FLAT_DEPTH)
        if row is None:
            continue
        # Flatter than an untrained net leaves it, so something has pressed it flat.
        is_flattened = spread[-1] < spread[0] / 10
        has_formed = held(spread[:row] > _FORMED_DEPTH).any()
        if has_formed or is_flattened or steps[-1] >= _STEPS_TO_FORM_DEPTH:
            text = f"A disparity map varies by only {spread[-1]:.1g} of its mean: it is blank."
            key = evidence.advice(train="loss.smoothness", watch="the smoothness weight")
            advice = (
                f"Lower {key}. If it is already low, check the intrinsics and that the camera "
                "moves between frames."
            )
            where, step = name.removesuffix("/spread"), int(steps[row])
            yield _finding("depth_collapse", step, where, text, advice, f"norms/{name}")
            return


def embedding_collapse(evidence: Evidence) -> Iterator[Finding]:
    if evidence.outcome.skill > 0.3:
        return
    for name, step, text in _collapsed(evidence, falls=True)[-1:]:
        advice = "Check that batches hold negatives, and that the term which parts them has weight."
        if evidence.outcome.is_adversarial:
            advice = "The generator has one mode left. Train it less often than its opponent."
        yield _finding("embedding_collapse", step, name, text, advice, f"norms_spread/{name}")


def _collapsed(evidence: Evidence, *, falls: bool) -> list[tuple[str, int, str]]:
    """Outputs that are alike for all examples. With `falls`, only where that pleases the loss."""
    curves, outcome, found = evidence.curves, evidence.outcome, []
    pleases = not falls or outcome.is_adversarial or outcome.last_loss < outcome.first_loss / 2
    for name in evidence.at_end("norms_spread"):
        is_embedding = name.rpartition("/")[2].startswith("embedding") or name in evidence.towers
        is_output = name.partition("/call_")[0] in evidence.ends and not outcome.terms
        if not (is_embedding or (is_output and pleases)):
            continue
        steps, spread = curves[f"norms_spread/{name}"]
        norms = curves.table([f"norms_spread/{name}", f"norms/{name}"]).values
        distances = norms.prod(axis=1) if len(norms) == len(steps) else spread
        # Outputs that draw apart around a large mean have not collapsed.
        has_parted = not is_embedding and distances[-1] > distances[0]
        turned = None if has_parted else onset_of_lasting(spread < _ALIKE)
        shrunk = onset_of_lasting(distances < _ALIKE / 2 * distances[0])
        if turned is not None:
            text = (
                f"The outputs of a batch point nearly one way: their spread is {spread[-1]:.1g}, "
                "where unrelated directions give 1."
            )
            found.append((name, int(steps[turned]), text))
        elif shrunk is not None and not outcome.terms:
            share = distances[-1] / distances[0]
            text = f"The outputs of a batch are only {share:.1g} as far apart as at first."
            found.append((name, int(steps[shrunk]), text))
    return found


def _terms(evidence: Evidence) -> dict[str, str]:
    return {n: f"losses/{n}" for n in evidence.curves.names("losses") if n != "total"}


def _is_regularized(evidence: Evidence) -> bool:
    return any(layer.is_regularized for layer in evidence.task.layers.values())


def _finding(kind: str, step: int, where: str, text: str, advice: str, tag: str) -> Finding:
    return Finding(kind, step, where, text, advice, tag, cause="loss_balance")
