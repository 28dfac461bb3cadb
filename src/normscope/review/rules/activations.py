"""Norms that grow across recurrent steps, and outputs that stop depending on the input."""

import re
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from normscope.interface import Array
from normscope.review.rules.evidence import SUSTAINED, Evidence, first_row, held, start_of_stretch
from normscope.runs.findings import Finding

_GROWTH = 2  # Times the n-fold growth that n additions to a residual stream can give.
_FLAT_DEPTH, _FORMED_DEPTH = 0.01, 0.05
_STEPS_TO_FORM_DEPTH = 1000  # Depth stays flat until the poses are roughly right.
_ALIKE_EMBEDDINGS = 0.05


def recurrent_growth(evidence: Evidence) -> Iterator[Finding]:
    families: dict[tuple[str, str], dict[int, str]] = defaultdict(dict)
    for name in evidence.curves.names("norms"):
        match = re.fullmatch(r"(.*?)step_(\d+)(.*)", name)
        if match:
            families[match[1], match[3]][int(match[2])] = f"norms/{name}"
    found = []
    for (prefix, suffix), members in families.items():
        tags = [members[index] for index in sorted(members)]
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
            found.append(
                Finding("recurrent_growth", int(steps[row]), where, text, advice, tags[-1])
            )
    yield from sorted(found, key=lambda finding: finding.step)[:1]


def depth_collapse(evidence: Evidence) -> Iterator[Finding]:
    for name in (n for n in evidence.curves.names("norms") if n.endswith("disparity/spread")):
        steps, spread = evidence.curves.table([f"norms/{name}"])
        row = _onset_of_lasting(spread[:, 0] < _FLAT_DEPTH)
        if row is None:
            continue
        if held(spread[:row, 0] > _FORMED_DEPTH).any() or steps[-1] >= _STEPS_TO_FORM_DEPTH:
            text = f"A disparity map varies by only {spread[-1, 0]:.1g} of its mean: it is blank."
            advice = (
                "Lower the smoothness weight or the learning rate, and check the intrinsics and "
                "that the camera moves between frames."
            )
            where = name.removesuffix("/spread")
            yield Finding("depth_collapse", int(steps[row]), where, text, advice, f"norms/{name}")
            return


def embedding_collapse(evidence: Evidence) -> Iterator[Finding]:
    for name in evidence.curves.names("norms_spread"):
        tag = f"norms_spread/{name}"
        steps, spread = evidence.curves.table([tag])
        row = _onset_of_lasting(spread[:, 0] < _ALIKE_EMBEDDINGS)
        if row is not None:
            text = (
                f"The embeddings of a batch point nearly one way: their spread is "
                f"{spread[-1, 0]:.1g}, where unrelated directions give 1."
            )
            advice = "Check that batches hold negatives, and lower the learning rate."
            yield Finding("embedding_collapse", int(steps[row]), name, text, advice, tag)
            return


def _onset_of_lasting(condition: Array) -> int | None:
    """Where the stretch begins that reaches the end of the history, if it is long enough."""
    row = start_of_stretch(condition, len(condition))
    return row if len(condition) - row >= SUSTAINED else None
