"""For warm starts: what the ids and outputs of a VQA model stand for."""

from normscope.families.generic.vocabularies import Values, columns_with_earlier_scales, of_columns
from normscope.families.vqa.questions import plain
from normscope.interface import Vocabulary


def vocabularies(data: Values, sizes: Values, assets: Values) -> dict[str, Vocabulary]:
    if "vocabulary" not in assets:
        return {}
    padding, *answers = assets["vocabulary"]["answers"]
    found = {
        "question words": Vocabulary(assets["vocabulary"]["words"], ids="question"),
        "answers": Vocabulary([padding, *map(plain, answers)], output="logits"),
    }
    if "answer_words" in assets:
        words = assets["answer_words"]["words"]
        found["answer words"] = Vocabulary(words, output="word_logits", ids="answer_words")
    return found | of_columns(assets.get("columns", []), "columns")


def with_earlier_scales(data: Values, assets: Values, earlier: Values) -> Values:
    return {**assets, **columns_with_earlier_scales(assets, earlier)}
