"""The keys of `data` that the VQA data sets share. shared/vqa_data.yaml explains them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from normscope.errors import UserError


@dataclass(frozen=True)
class VqaOptions:
    image_size: Sequence[int]
    shift: int
    flip: bool
    blank_images: bool
    validation_fraction: float
    validation_by: Literal["image", "question"]
    max_question_length: int
    max_words: int | None
    max_answers: int | None
    test_fraction: float = 0.0
    skip_bad_images: bool = False
    bit_depth: int | None = None
    max_answer_words: int | None = None
    columns: Mapping[str, Any] | None = None
    tokenizer: str | None = None

    def __post_init__(self) -> None:
        if self.tokenizer and self.max_words:
            raise UserError(
                f"data.max_words is {self.max_words}, but the text encoder brings its own words. "
                "Set data.max_words=null."
            )
