"""What a family implements for `predict` and `export`, and what goes in and comes out."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from normscope.interface import Array, Arrays, Tensors

Size = tuple[int, int]
Source = Path | Array  # A file or folder, or an image in memory.
Fields = dict[str, str | float]
Files = dict[str, bytes]


@dataclass(frozen=True)
class PredictionRequest:
    sources: Sequence[Source]
    questions: Sequence[str] = ()
    intrinsics: Sequence[float] | Path = ()
    field_of_view: float | None = None
    skip_bad_images: bool = False
    support: Path | None = None  # Examples that the model adapts to first.
    bit_depth: int | None = None  # Of images with more than 8 bits. By default, the run's.
    dicts: Sequence[Mapping[str, Any]] = ()  # Each has arrays by the name of an input.
    refine: bool = True  # Whether `Predictor.refined` is applied.


@dataclass(frozen=True)
class Example:
    name: str  # Its files start with this.
    fields: Fields  # What was given, for the table.
    load: Callable[[], Arrays]  # The model's inputs, without a batch axis.
    context: Any = None  # The family's own.


@dataclass(frozen=True)
class Prediction:
    example: Example
    values: dict[str, Any]  # As an exported model gives them, without a batch axis.
    fields: Fields  # A row of predictions.csv.
    end_points: Arrays = field(default_factory=dict)
    over_draws: Arrays = field(default_factory=dict)  # With variational weights; see `draws.py`.


class Predictor(ABC):
    """`data` is the run's data config, `stored` its data.json, and `task` its row of a task table.

    `top` limits rankings. A model's `spec.predictors` names the subclasses that can serve it.
    """

    takes: tuple[str, ...] = ()
    """The fields of a request that mean something here, beyond its sources."""

    first_ranked: int = 0
    """The first of the `logits` that a ranking in `values` may hold."""

    kept_values: tuple[str, ...] = ()
    """The values that `closing_files` needs of every prediction."""

    def __init__(
        self, data: Mapping[str, Any], stored: Mapping[str, Any], top: int, task: Any = None
    ) -> None:
        self.data, self.stored, self.top, self.task = data, stored, top, task

    @classmethod
    def fits(cls, stored: Mapping[str, Any], task: Any) -> bool:
        """Whether it can serve a run on this data. If not, the model's next one is asked."""
        return True

    @abstractmethod
    def examples(self, request: PredictionRequest) -> list[Example]:
        """Checks the files. An example reads its own only when it is loaded."""

    @abstractmethod
    def signature(self) -> dict[str, Any]:
        """The `tf.TensorSpec` of each raw input of an exported model."""

    @abstractmethod
    def preprocessor(self) -> Callable[[Tensors], Tensors]:
        """TensorFlow ops from raw inputs to a batch, as `examples` would make it.

        It may be a `tf.Module`, whose tables are then saved too.
        """

    @abstractmethod
    def values(self, outputs: Tensors, end_points: Tensors) -> Tensors:
        """TensorFlow ops from the model's outputs to what they mean."""

    def refined(
        self, examples: Sequence[Example], predictions: Iterator[Prediction]
    ) -> Iterator[Prediction]:
        """The predictions of these examples in the same order, improved by looking at several."""
        return predictions

    def fields(self, example: Example, values: Mapping[str, Any]) -> Fields:
        return {}

    def files(self, example: Example, values: Mapping[str, Any]) -> Files:
        """By the ending that follows the example's name."""
        return {}

    def closing_files(self, examples: Sequence[Example], values: Sequence[Arrays]) -> Files:
        """Files about all examples together."""
        return {}
