"""The ids of words and answers."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any, Literal

from normscope.data.cache import digest
from normscope.data.hub import model_file
from normscope.data.text import read_json
from normscope.errors import UserError
from normscope.families.vqa.datasets.layout import expecting
from normscope.families.vqa.questions import Question, plain

if TYPE_CHECKING:
    from tokenizers import CompiledTokenizer
    from tokenizers.models import Model

PADDING, UNKNOWN = "<padding>", "<unknown>"
START, END = "[CLS]", "[SEP]"
LONGEST_WORD = 100  # In characters. BERT takes a longer one for unknown.

_UNSPACED_SCRIPTS = ("CJK", "HIRAGANA", "KATAKANA", "THAI", "LAO", "KHMER", "MYANMAR")


@dataclass(frozen=True)
class Vocabulary:
    """Ids are positions in the lists. Id 0 of both is padding, so no real answer is lost to it."""

    words: list[str]
    answers: list[str]
    unknown: int = 1
    # The original split on whitespace only.
    tokenizer: Literal["words", "whitespace", "word_pieces"] = "words"

    @classmethod
    def count(
        cls, questions: Sequence[Question], max_words: int | None, max_answers: int | None
    ) -> "Vocabulary":
        words_of, plain_form = cache(split_words), cache(plain)  # Most texts come many times.
        words = _commonest(word for q in questions for word in words_of(q.text))
        answers = _commonest(plain_form(answer) for q in questions for answer in q.answers)
        return cls([PADDING, UNKNOWN, *words[:max_words]], [PADDING, *answers[:max_answers]])

    @cached_property
    def key(self) -> str:
        """A digest of all that the ids depend on."""
        return digest([getattr(self, field.name) for field in fields(self)])

    def word_ids(self, text: str, most: int | None = None) -> list[int]:
        """Never empty, because attention needs at least one real word."""
        ids = [self._word_ids.get(word, self.unknown) for word in self.split(text)]
        return ids[:most] or [self.unknown]

    def unknown_words(self, text: str) -> list[str]:
        return [word for word in self.split(text) if word not in self._word_ids]

    def answer_id(self, answer: str) -> int:
        """0 for an answer outside the list."""
        return self._answer_ids.get(plain(answer), 0)

    def split(self, text: str) -> list[str]:
        return split_words(text) if self.tokenizer == "words" else text.split()

    @cached_property
    def _word_ids(self) -> dict[str, int]:
        return {word: index for index, word in enumerate(self.words) if index}

    @cached_property
    def _answer_ids(self) -> dict[str, int]:
        return {plain(answer): index for index, answer in enumerate(self.answers) if index}


@dataclass(frozen=True)
class WordPieces(Vocabulary):
    """A pretrained BERT's words. The run stores them, so that using it needs no download.

    The special tokens are not read from the text: a question that says [SEP] stays text.
    """

    lowercase: bool = True
    strip_accents: bool | None = None  # None follows `lowercase`.
    handle_chinese_chars: bool = True

    def word_ids(self, text: str, most: int | None = None) -> list[int]:
        pieces = self._pipeline.encode(text).ids[: most and max(most - 2, 0)]
        return [self._word_ids[START], *pieces, self._word_ids[END]][:most]

    def unknown_words(self, text: str) -> list[str]:
        return [word for word in text.split() if self.unknown in self._pipeline.encode(word).ids]

    def split(self, text: str) -> list[str]:
        return [self.words[number] for number in self.word_ids(text)]

    def pipeline_for(self, model: "Model") -> "CompiledTokenizer":
        """BERT's cleaning and splitting into words, which `model` then gives ids."""
        from tokenizers import Tokenizer, normalizers, pre_tokenizers

        pipeline = Tokenizer(model)
        pipeline.normalizer = normalizers.BertNormalizer(
            lowercase=self.lowercase,
            strip_accents=self.strip_accents,
            handle_chinese_chars=self.handle_chinese_chars,
        )
        pipeline.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
        return pipeline.compile()

    @cached_property
    def _pipeline(self) -> "CompiledTokenizer":
        from tokenizers import models

        ids = {word: number for number, word in enumerate(self.words)}
        unknown = self.words[self.unknown]
        model = models.WordPiece(ids, unk_token=unknown, max_input_chars_per_word=LONGEST_WORD)
        return self.pipeline_for(model)


def read_word_pieces(source: str, answers: list[str]) -> WordPieces:
    """From the tokenizer.json of a pretrained text encoder."""
    path = model_file("model.text_encoder.weights", source, "tokenizer.json")
    with expecting(path, "a BERT tokenizer, as the tokenizers library saves it"):
        stored = read_json(path)
        model, normalizer = stored["model"], stored["normalizer"] or {}
        ids = model["vocab"]
        found = (normalizer.get("type"), model.get("continuing_subword_prefix"))
        if found != ("BertNormalizer", "##"):
            raise UserError(
                f"{path} is a {model.get('type', 'foreign')} tokenizer with the normalizer "
                f"{found[0]}, but should be BERT's WordPiece."
            )
        added = {token["content"]: token["id"] for token in stored.get("added_tokens", ())}
        if added.keys() - ids.keys():
            raise UserError(f"{path} has added tokens beyond its word pieces, which are not read.")
        if ids.get("[PAD]") != 0 or not {START, END} <= ids.keys():
            raise UserError(f"{path} should have [PAD] as id 0, and {START} and {END}.")
        if sorted(ids.values()) != list(range(len(ids))):
            raise UserError(f"{path} should number its word pieces from 0 without gaps.")
        return WordPieces(
            sorted(ids, key=ids.get),
            answers,
            unknown=ids[model["unk_token"]],
            tokenizer="word_pieces",
            lowercase=normalizer["lowercase"],
            strip_accents=normalizer["strip_accents"],
            handle_chinese_chars=normalizer["handle_chinese_chars"],
        )


def stored_vocabulary(assets: Mapping[str, Any]) -> Vocabulary:
    if "vocabulary" not in assets:
        raise UserError(
            "The run stores no vocabulary, so its ids have no words. If it was imported, "
            "import it again with --asset words=FILE --asset answers=FILE."
        )
    stored = assets["vocabulary"]
    return (WordPieces if stored.get("tokenizer") == "word_pieces" else Vocabulary)(**stored)


def split_words(text: str) -> list[str]:
    """Lower-cased words without punctuation. Scripts without spaces split into characters."""
    return spaced(text).split()


def spaced(text: str) -> str:
    return "".join(map(_spaced, unicodedata.normalize("NFKC", text).lower()))


@cache
def _spaced(character: str) -> str:
    category = unicodedata.category(character)
    if category[0] in "PZC":
        return " "
    alone = category[0] == "S" or unicodedata.name(character, "").startswith(_UNSPACED_SCRIPTS)
    return f" {character} " if alone else character


def _commonest(items: Iterable[str]) -> list[str]:
    """Ties go alphabetically, so that the order of the files does not matter."""
    counts = Counter(items)
    return sorted(counts, key=lambda item: (-counts[item], item))
