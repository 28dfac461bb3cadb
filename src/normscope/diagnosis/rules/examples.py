"""A few examples that hold most of the training loss."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from normscope.diagnosis import heads, remedies
from normscope.diagnosis.evidence import Evidence
from normscope.diagnosis.rule import finding, rule
from normscope.diagnosis.wording import number
from normscope.interface import CROSS_ENTROPIES
from normscope.runs import tags
from normscope.runs.examples import RANKING_FILE
from normscope.runs.findings import Finding

_GAP, _LONE_GAP = 30, 1000  # A heavy tail has wide gaps too, but only below its very top.
_HARM = 0.25  # Of the loss at chance.


@rule("dominant_examples")
def dominant_examples(evidence: Evidence) -> Iterator[Finding]:
    """Not for classes, or amounts that are mostly 0: rare ones that are not learnt look alike."""
    ranking, outcome = evidence.examples.ranking, evidence.outcome
    has_classes = any(
        term.kind in CROSS_ENTROPIES
        or (term.commonest_share or 0) > 0.5
        or term.targets.distinct == 2
        for term in evidence.task.terms.values()
    )
    if ranking is None or len(ranking.highest) < 2 or ranking.highest[-1] < 0 or has_classes:
        return
    losses = np.array(ranking.highest)
    counts, gaps = np.arange(1, len(losses)), losses[:-1] / losses[1:]
    held = np.cumsum(losses[:-1]) / ranking.scored  # Their part of the mean loss.
    chance = min(abs(outcome.first_loss), outcome.chance or np.inf)
    fitting = (gaps > _GAP) & (gaps**counts > _LONE_GAP)
    fitting &= (held > 0.5 * ranking.mean_loss) & (held > _HARM * chance)
    if not fitting.any():
        return
    count = int(counts[fitting][-1])
    text = (
        f"{count:,} of {ranking.scored:,} training examples {'holds' if count == 1 else 'hold'} "
        f"{held[count - 1] / ranking.mean_loss:.0%} of the training loss, with losses from "
        f"{number(losses[count - 1])} up. The next highest is {number(losses[count])}."
    )
    sentence = (
        f"Repair or remove what {RANKING_FILE} lists first. Look for a wrong unit, or a number "
        "that stands for a missing value."
    )
    examples = ranking.examples[:count]
    fixes = remedies.leave_out(evidence, sentence, examples), *heads.robust_loss(evidence)
    found = finding("dominant_examples", "bad_example", None, "the data", text, tags.LOSS, *fixes)
    yield replace(found, examples=examples)
