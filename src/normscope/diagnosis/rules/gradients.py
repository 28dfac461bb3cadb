"""Gradients that explode, vanish or are missing, and units that have died.

Gradients flow from the output to the input. So of several layers that share a trouble, the one
nearest the output is where it starts.
"""

from collections.abc import Iterator

import numpy as np

from normscope.diagnosis import keras_layers, remedies
from normscope.diagnosis.evidence import SUSTAINED, Evidence, first_row, start_of_stretch, sustained
from normscope.diagnosis.rule import finding, rule
from normscope.diagnosis.wording import and_others, from_to, number
from normscope.interface import Array
from normscope.runs import tags
from normscope.runs.findings import Finding

_BASELINE_ROWS = 8
_LASTING_RISE, _SUDDEN_RISE, _SLOW_RISE = 30, 1000, 100
_DOMINANT_SHARE = 0.2  # Of the global norm. A small gradient may well grow as learning sets in.
_VANISHED_SHARE = 1e-5
_DEAD_SHARE = 0.8
_ONSET_FACTOR = 3
_ROUNDED_ENTROPY = 2e-7  # On some CPUs, the softmax of a single logit is a bit short of 1.


def _exploding(evidence: Evidence, step: int, where: str, text: str, tag: str) -> Finding:
    if step == evidence.first_step:
        sentence = f"Look after {where} for large weights or a large factor, or normalise there."
        names = evidence.gradients.names
        usual = keras_layers.usual_initializers(evidence, names[names.index(where) :])
        fix = remedies.change(evidence, sentence, usual)
        return finding("exploding_gradients", "initialization", None, where, text, tag, fix)
    clip = remedies.clip_gradients(evidence, float(np.linalg.norm(evidence.gradients.values[0])))
    normalise = remedies.scale_odd_inputs(evidence, f"Normalise the input of {where}.")
    fixes = *remedies.smaller_steps(evidence), clip, normalise
    return finding("exploding_gradients", "learning_rate_high", step, where, text, tag, *fixes)


@rule("exploding_gradients", reads=[tags.GRADIENTS, tags.LEARNING_RATE])
def exploding_gradients(evidence: Evidence) -> Iterator[Finding]:
    steps, names, main_tags, norms = evidence.gradients
    total = np.linalg.norm(norms, axis=1, keepdims=True)
    if evidence.outcome.is_adversarial:
        return  # Each player has a loss of its own, and its gradients follow its opponent.
    rises = _rises(norms, total) if len(steps) > 1 and names else None
    if rises is None:
        if evidence.variable_order:
            yield from _growth_towards_the_input(evidence)
        return
    row, baseline = rises
    rise = np.where(baseline > 0, norms / baseline, 0)
    peak = rise[row : row + SUSTAINED].max(axis=0)
    leads = (norms / total)[row : row + SUSTAINED].max(axis=0) > _DOMINANT_SHARE
    leader = peak[leads].max(initial=1)
    risen = np.flatnonzero(peak >= min(max(leader**0.5, leader / 30), peak.max()))
    place = risen[-1]
    peak_row = row + int(rise[row : row + SUSTAINED, place].argmax())
    onset = start_of_stretch(rise[:, place] > _ONSET_FACTOR, peak_row)
    text = (
        f"Its gradient norm rose {from_to(baseline[place], norms[peak_row, place])}."
        + and_others([names[i] for i in risen], names[place])
    )
    yield _exploding(evidence, int(steps[onset]), names[place], text, main_tags[place])


@rule("vanishing_gradients", reads=[tags.GRADIENTS, tags.ATTENTION_ENTROPY])
def vanishing_gradients(evidence: Evidence) -> Iterator[Finding]:
    steps, names, main_tags, norms = evidence.gradients
    if not names or len(steps) < SUSTAINED:
        return
    largest = _largest_later(norms) if evidence.variable_order else norms.max(axis=1)[:, None]
    share = norms / largest
    is_rounding = _idle_by_design(evidence, np.median(share, axis=0) < _VANISHED_SHARE)
    vanished = sustained((norms > 0) & (share < _VANISHED_SHARE) & ~is_rounding)
    row = first_row(vanished)
    if row is None:
        return
    # A fading gradient passes the threshold in one layer after another.
    affected = np.flatnonzero(vanished[row : row + SUSTAINED + 1].any(axis=0))
    place = affected[-1]
    row = int(vanished[:, place].argmax())
    before = np.median(share[: max(row - 1, 1), place])
    onset = start_of_stretch(share[:, place] < before / _ONSET_FACTOR**2, row)
    text = (
        f"Its gradient norm is {number(norms[row, place], 2)}, which is "
        f"{number(share[row, place], 1)} of the largest on the way to the loss."
    ) + and_others([names[i] for i in affected], names[place])
    step, where, tag = evidence.onset(steps[onset]), names[place], main_tags[place]
    sentence = f"Look just after {where} for a saturated activation or a tiny scale."
    relus = keras_layers.hidden_relus(evidence, "sigmoid", "hard_sigmoid", "tanh", "softmax")
    usual = keras_layers.usual_initializers(evidence, names)
    fixes = (
        remedies.change(evidence, sentence, relus or usual),
        "Let gradients through with a residual connection or a normalisation.",
    )
    yield finding("vanishing_gradients", "hidden_activation", step, where, text, tag, *fixes)


@rule(
    "no_gradient",
    "dead_units",
    reads=[tags.GRADIENTS, tags.WEIGHTS, tags.ATTENTION_ENTROPY, tags.LOSS, tags.LEARNING_RATE],
)
def no_gradient(evidence: Evidence) -> Iterator[Finding]:
    steps, names, main_tags, norms = evidence.gradients
    # To the end of the history: an expert or a head may sit out some batches.
    missing = np.logical_and.accumulate((norms == 0)[::-1])[::-1] & ~_idle_by_design(
        evidence, (norms == 0).all(axis=0)
    )
    if len(steps) < SUSTAINED or not missing[-SUSTAINED].any():
        return
    if evidence.curves[tags.LOSS].values[-1:].tolist() == [0]:  # Every margin is met.
        return
    affected = np.flatnonzero(missing[-SUSTAINED])
    onsets = missing.argmax(axis=0)
    onset = onsets[affected].min()
    place = affected[onsets[affected] == onset][-1]
    step, where, tag = int(steps[onset]), names[place], main_tags[place]
    others = and_others([names[i] for i in affected], where)
    has_next = evidence.variable_order and place + 1 < len(names)
    if has_next and evidence.curves[main_tags[place + 1]].values[-1] == 0 < norms[-1, place + 1]:
        # The next layer's bias still learns but its kernel does not, so its input is all zeros.
        text = f"All of its units are off: {names[place + 1]} receives only zeros.{others}"
        yield _dead(evidence, step, where, text, tag)
        return
    text = f"Its gradient has been exactly 0 at each of the last {len(steps) - onset} logged steps."
    fix = (
        f"Look after {where} for a stop_gradient, a rounding, a mask or a ReLU that is always off, "
        "and check that the loss uses its output. If this is meant, freeze it."
    )
    yield finding(
        "no_gradient", "disconnected", evidence.onset(step), where, text + others, tag, fix
    )


def _dead(evidence: Evidence, step: int, where: str, text: str, tag: str) -> Finding:
    starts = evidence.at_start(tags.WEIGHTS)
    if step == evidence.first_step and starts.get(f"{where}/bias", 0) > 1:
        far = [name for name, norm in starts.items() if name.endswith("/bias") and norm > 1]
        sentence = f"Let the biases of {where} start at 0. They start far from it."
        fix = remedies.change(evidence, sentence, keras_layers.zero_biases(evidence, far))
        return finding("dead_units", "initialization", None, where, text, tag, fix)
    sentence = f"Give {where} a leaky ReLU, or normalise its input."
    fixes = (
        remedies.change(evidence, sentence, keras_layers.leaky_relus(evidence)),
        remedies.lower_rate(evidence),
        *remedies.possible(remedies.scale_odd_inputs(evidence, "Standardise the inputs.")),
    )
    return finding(
        "dead_units", "hidden_activation", evidence.onset(step), where, text, tag, *fixes
    )


@rule(
    "dead_units", reads=[tags.DEAD_UNITS, tags.ACTIVATIONS_ZEROS, tags.WEIGHTS, tags.LEARNING_RATE]
)
def dead_units(evidence: Evidence) -> Iterator[Finding]:
    """A unit that is off for a whole batch passes no gradient to its bias."""
    curves, found = evidence.curves, []
    if evidence.outcome.skill > 0.5:  # The others are enough.
        return
    for collection, limit in ((tags.DEAD_UNITS, _DEAD_SHARE), (tags.ACTIVATIONS_ZEROS, 0.99)):
        if collection == tags.DEAD_UNITS and evidence.outcome.has_small_batches:
            continue  # Most units are off for all of a few examples.
        for name in curves.names(collection):
            steps, share = curves[f"{collection}/{name}"]
            # With no gradient at all, the layer may only be cut off from the loss.
            dead = (share >= limit) & ((share < 1) | (collection != tags.DEAD_UNITS))
            # Under a normalisation or a softmax a bias has no effect, and rounding gives zeros.
            row = first_row(sustained(dead))
            is_idle = name.endswith("key") or name in evidence.output_layers
            if row is not None and not is_idle and dead[-1]:
                found.append((int(steps[row]), -share[row], name, collection))
    if found:
        step, share, name, collection = min(found)
        what = "units got no gradient from any example"
        if collection == tags.ACTIVATIONS_ZEROS:
            what = "outputs are 0"
        text = f"{-share:.0%} of its {what}, at {SUSTAINED} logged steps in a row."
        others = and_others(list(dict.fromkeys(item[2] for item in found)), name)
        yield _dead(evidence, step, name, text + others, f"{collection}/{name}")


def _rises(norms: Array, total: Array) -> tuple[int, Array] | None:
    """The first row from which a leading layer is far above its past, and that past [layers]."""
    leads = norms > _DOMINANT_SHARE * total
    start = np.median(norms[:_BASELINE_ROWS], axis=0)
    slow = first_row(sustained(total > _SLOW_RISE * np.median(total[:_BASELINE_ROWS])))
    lowest = np.minimum.accumulate(norms, axis=0)
    # No median is below the lowest value so far, so only these rows are worth a closer look.
    candidates = (leads[1:] & (norms[1:] > _LASTING_RISE * lowest[:-1])).any(axis=1)
    for row in 1 + np.flatnonzero(candidates):
        if slow is not None and row > slow:
            break
        # A late batch that is harder than its nearly perfect neighbours has not exploded.
        if total[row, 0] < np.median(total[: min(row, _BASELINE_ROWS)]):
            continue
        baseline = np.median(norms[max(0, row - _BASELINE_ROWS) : row], axis=0)
        window = slice(row, row + SUSTAINED)
        rise = np.where(leads[window] & (baseline > 0), norms[window] / baseline, 0)
        if (rise[0] > _SUDDEN_RISE).any() or sustained(rise > _LASTING_RISE).any():
            return int(row), baseline
    return None if slow is None else (slow, start)


def _growth_towards_the_input(evidence: Evidence) -> Iterator[Finding]:
    steps, names, main_tags, norms = evidence.gradients
    if len(names) < 2:
        return
    later = _largest_later(norms)
    growth = np.where(later > 0, norms / later, 0)
    grown = sustained(growth > _SUDDEN_RISE)
    row = first_row(grown)
    if row is not None:
        place = np.flatnonzero(grown[row])[-1]
        text = (
            f"Its gradient norm is {number(norms[row, place])}, which is "
            f"{number(growth[row, place], 2)} times the largest on the way to the loss."
        )
        yield _exploding(evidence, int(steps[row]), names[place], text, main_tags[place])


def _largest_later(norms: Array) -> Array:
    """For each layer, the largest norm among the layers after it. The last has its own."""
    largest = np.maximum.accumulate(norms[:, ::-1], axis=1)[:, ::-1]
    return np.concatenate([largest[:, 1:], norms[:, -1:]], axis=1)


def _over_one_key(evidence: Evidence) -> set[str]:
    curves = evidence.curves
    return {
        "" if name == "model" else name
        for name in curves.names(tags.ATTENTION_ENTROPY)
        if (np.abs(curves[f"{tags.ATTENTION_ENTROPY}/{name}"].values) < _ROUNDED_ENTROPY).all()
    }


def _idle_by_design(evidence: Evidence, gets_none: Array) -> Array:
    """Of the layers that get no gradient, those that need none.

    Attention over one key returns its value, whatever the query and what only feeds that.
    """
    layers, over_one_key = evidence.gradients, _over_one_key(evidence)
    never = dict(zip(layers.names, gets_none, strict=True))
    idle = np.zeros(len(layers.names), bool)
    for index, name in enumerate(layers.names):
        owner, _, role = name.rpartition("/")
        is_a_key = role in ("query", "key") and not never.get(f"{owner}/value", True)
        is_a_key &= not layers.values[:, index].any()  # Else only its entropy can tell.
        if never[name] and (is_a_key or owner in over_one_key):
            idle[index] = True
            if index and layers.tags[index - 1].endswith("/gamma"):
                idle[index - 1] |= never[layers.names[index - 1]]
    return idle
