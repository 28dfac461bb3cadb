"""The official VQA accuracy, with the answer normalisation of its March 2021 evaluation tool."""

import re
from collections.abc import Sequence
from functools import lru_cache

_MARKS = ';/[]"{}()=+\\_-><@`,?!'
_MAX_FULL_STOPS = 32  # The tool passes a regex flag where the count belongs.
_NUMBERS = "zero one two three four five six seven eight nine ten"
_CONTRACTIONS = """
    ain't aren't can't couldn't didn't doesn't don't hadn't hasn't haven't isn't mightn't mustn't
    needn't oughtn't shan't shouldn't wasn't weren't won't wouldn't
    could've might've must've not've should've they've we've what've where've who've would've you've
    he'd how'd it'd someone'd something'd there'd they'd where'd who'd you'd
    how'll it'll somebody'll someone'll something'll they'll what'll who'll why'll you'll
    he's how's somebody's someone's that's there's what's when's where's who's why's
    there're they're what're why're you're
    couldn't've hadn't've mightn't've shouldn't've wouldn't've he'd've it'd've she'd've
    somebody'd've someone'd've something'd've there'd've they'd've we'd've who'd've you'd've
    y'all'll y'all'd've 'ow's'at ma'am o'clock 'twas y'all
"""
_RESPELLINGS = {
    **{
        word[:index] + word[index + 1 :]: word
        for word in _CONTRACTIONS.split()
        for index, character in enumerate(word)
        if character == "'"
    },
    **{word: str(value) for value, word in enumerate(_NUMBERS.split())},
    "none": "0",
    "somebody'd": "somebodyd",  # Backwards in the tool too.
}


def vqa_accuracy(prediction: str, answers: Sequence[str]) -> float:
    """Leaves out each human answer in turn, and gives full marks for three matches in the rest."""
    prediction, *humans = (re.sub("[\n\t]", " ", text).strip() for text in (prediction, *answers))
    if len(set(humans)) > 1:  # The tool normalises nothing when the humans agree.
        prediction, humans = normalize(prediction), [normalize(human) for human in humans]
    matches = humans.count(prediction)
    return sum(min((matches - (human == prediction)) / 3, 1) for human in humans) / len(humans)


@lru_cache(maxsize=2**16)
def normalize(answer: str) -> str:
    in_number = re.search(r"\d,\d", answer)
    text = answer
    for mark in _MARKS:
        deleted = in_number or f"{mark} " in answer or f" {mark}" in answer
        text = text.replace(mark, "" if deleted else " ")
    text = re.sub(r"\.(?!\d)", "", text, count=_MAX_FULL_STOPS)
    words = [word for word in text.lower().split() if word not in ("a", "an", "the")]
    return " ".join(_RESPELLINGS.get(word, word) for word in words)
