"""Where a VQA model looked, in orange over the image."""

from collections.abc import Sequence

import numpy as np

from normscope.data.pictures import with_heat
from normscope.interface import Array, Arrays

_MOST_WORDS = 4


def attention_panels(
    image: Array, found: Arrays, written: Sequence[str], asked: Sequence[str]
) -> tuple[list[Array], list[str]]:
    """The panels and their legend, from one example's end points.

    `written` are the words of an answer that was written one by one, and `asked` the question's.
    """
    panels, lines = [image], []
    if "attention" in found:
        panels.append(with_heat(image, found["attention"]))
        lines.append("image | in orange, where the model's attention lies")
    if "word_attention" in found:
        notes = []
        for step, word in enumerate(written[:_MOST_WORDS]):
            heat = found["word_attention"][step]
            on_words = found["word_attention_on_question"][step]
            panels.append(with_heat(image, heat))
            place = int(np.argmax(on_words))
            read = f", {on_words[place]:.0%} on '{asked[place]}'" if place < len(asked) else ""
            notes.append(f"'{word}': {heat.sum():.0%} on the image{read}")
        lines += ["then for each word. " + " | ".join(notes)] if notes else []
    return panels, lines
