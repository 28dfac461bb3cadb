"""Where the loop meets a model family.

A model is any Keras layer whose `call` maps a batch (a dict of arrays) to outputs (a dict of
tensors). Every entry of both has the examples on its first axis; what follows is free, so an
example may hold several images, dense targets, masks, or no labels at all.

The optional hooks are all declared here: the protocols that a model or a layer may follow, and the
methods of `DataSource` that are not abstract. An option's YAML file declares the rest in its
`spec`; see `config.components.Spec`. `predict` and `export` meet a family in `serving.predictor`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol, TypeAlias, runtime_checkable

import numpy as np
from numpy.typing import NDArray

Tensor: TypeAlias = Any  # TensorFlow ships no types.
Tensors: TypeAlias = dict[str, Tensor]
Array: TypeAlias = NDArray[Any]
Arrays: TypeAlias = dict[str, Array]
Columns: TypeAlias = dict[str, Sequence[Any]]  # Of a table. A cell is a text, a number or None.


@runtime_checkable
class Pretrained(Protocol):
    """A model, or any layer in it, that brings weights of its own."""

    def load_pretrained(self) -> None:
        """Called once the layer is built, before a new run's first step. Not on resuming."""


@runtime_checkable
class Resolves(Protocol):
    """The class of a model's part, with settings that are known only once its files are found."""

    @staticmethod
    def resolved(settings: Mapping[str, Any], pin: Callable[[str], str]) -> dict[str, Any]:
        """What a new run stores in their place. `pin` adds its commit to a hub model's name."""


@runtime_checkable
class HasBackbone(Protocol):
    """A model whose `backbone` maps `image` to features.

    While that is frozen, it is offered to `DataSource.precompute`. The model must then take the
    batch's `features` in place of running it, or set `needs_images`.
    """

    backbone: Any  # A Keras layer, or None.


@runtime_checkable
class HasTextEncoder(Protocol):
    """A model whose `text_encoder` maps the ids in `question` to a vector each.

    While that is frozen, it is offered to `DataSource.precompute_text`. The model must then take
    the batch's `question_features` in place of running it.
    """

    text_encoder: Any  # A Keras layer, or None.


@runtime_checkable
class Encoder(HasBackbone, Protocol):
    """A model that other runs can transfer from, unless its `backbone` is None."""

    def encode(self, images: Tensor) -> Tensor:
        """From uint8 images to their representation, [batch, height, width, channels]."""


@runtime_checkable
class Generates(Protocol):
    """A model with outputs that only evaluation and prediction need, such as decoded text."""

    def generate(self, batch: Tensors) -> Tensors:
        """They join the outputs of `call`, for all but the loss. The argument must be `batch`."""


@runtime_checkable
class Adapter(Protocol):
    """Stands in for a Keras model that takes no dict. Tags and checkpoints name its parts.

    It may have a `compiled_optimizer`, which `optimizer=compiled` then takes its settings from.
    """

    keras_model: Any

    def adapted_call(self, batch: Tensors, training: bool) -> Tensors: ...


class Consultant(Protocol):
    """Asks a model, before a new run, what it takes and how it is meant to be trained.

    A model's `spec.consultant` names the class. It gets the config's `model` and `loss`, and a
    function that builds that loss from sizes.
    """

    def named_inputs(self) -> dict[str, str]:
        """By name, whether each is a `text`, a `number` or an `integer`. Empty for one vector."""

    def suit(self, data: "DataSource", example: Callable[[], Arrays]) -> None:
        """May change how `data` encodes its examples, or refuse. `example` loads a batch."""


class LossTerm(NamedTuple):
    """One named loss, as a sum and the count that divides it.

    Both add up over replicas and accumulation slices, so uneven masks cannot bias the mean.
    `count` may depend on the batch but not on the outputs, unless the loss `compares_examples`.
    """

    total: Tensor
    count: Tensor


LossKind: TypeAlias = Literal["squared", "absolute", "binary", "categorical", "sparse", "other"]
CROSS_ENTROPIES = ("binary", "categorical", "sparse")


class Supervision(NamedTuple):
    """Which output a loss compares with which entry of the batch."""

    output: str
    target: str
    kind: LossKind = "other"
    mask: str | None = None  # The entry of the batch or output that is 0 where no target counts.
    padding: int | None = None  # Or the label that stands for no label.
    # Where only some terms compare the two: those, from a batch and the outputs.
    terms: Callable[[Tensors, Tensors], dict[str, LossTerm]] | None = None
    from_logits: bool = True  # Whether class scores are logits, and not probabilities.
    name: str | None = None  # Of the loss, in a finding. By default, its option's.
    # The weight of each example in training, if the loss has any besides the mask.
    weights: Callable[[Tensors], Tensor | None] | None = None
    # As `terms`, where validation computes them in another way.
    validation_terms: Callable[[Tensors, Tensors], dict[str, LossTerm]] | None = None
    logits: str | None = None  # The output that the loss reads in the place of probabilities.


class Loss(ABC):  # noqa: B024
    """Turns a batch and the model's float32 outputs into named terms, weights included.

    Write `__call__`. A loss with variables also derives from `keras.Layer`, and writes `call`.
    """

    compares_examples: bool = False
    """Set this for a loss that is not a sum over examples. It then sees the global batch."""

    supervision: Supervision | list[Supervision] | None = None
    """With this, the diagnosis checks the targets, and compares the loss with a constant's."""

    includes_penalties: bool = False
    """Set this for a loss that itself adds the model's regularisers and `add_loss` terms."""

    def __call__(self, batch: Tensors, outputs: Tensors, training: bool) -> dict[str, LossTerm]:
        as_a_layer = getattr(super(), "__call__", None)  # noqa: B004
        if as_a_layer is None:
            raise NotImplementedError(f"{type(self).__name__} has no __call__ of its own.")
        return as_a_layer(batch, outputs, training=training)

    def scorer(self) -> "Scorer | None":
        """For metrics of its own, which go before those of the data. Called for each evaluation."""
        return None

    def settled(self) -> dict[str, Any]:
        """Those of its settings that it has taken from the model. A new run stores them."""
        return {}


class Split(ABC):
    """Examples that can be read in any order."""

    unread: Set[int] = frozenset()
    """The examples for which `load` has given a stand-in. Evaluation leaves them out."""

    is_drawn: bool = False
    """Whether training draws new examples from the seeds, so that an index stands for none."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def load(self, indices: Array, seeds: Array | None) -> Arrays:
        """Returns a batch, whose shapes may vary only in the number of examples.

        In training, `seeds` has one integer per example, the only source of randomness for its
        augmentation. In evaluation it is None.
        """

    def shuffled(self, generator: np.random.Generator) -> Array:
        """One epoch's order of training: each index once."""
        return generator.permutation(len(self))


class Stream(ABC):
    """Training data without a length or random access."""

    @abstractmethod
    def read(self, batch_size: int, seed: int, position: Any) -> Iterator[tuple[Arrays, Any]]:
        """Yields whole batches, each with the position after it as a JSON value.

        It starts at `position`, which is None for the beginning. A stream that cannot go back to
        a position yields None for it. When it ends, it is read again with another `seed`.
        """


class Scorer(ABC):
    """Sees each example of a split once, in order, and then gives metrics over all of them."""

    unscored: int = 0
    """How many of the examples that it has seen are left out, as for a damaged file."""

    @abstractmethod
    def update(self, indices: Array, batch: Arrays, outputs: Arrays) -> None: ...

    @abstractmethod
    def metrics(self) -> dict[str, float]: ...

    def files(self) -> dict[str, str]:
        """Text files to keep from the test pass, by file name."""
        return {}


class ColumnScorer(Scorer):
    """A scorer that has columns for examples.csv, to which the loop adds `example` and `loss`."""

    def add_rows(self, indices: Array, batch: Arrays, outputs: Arrays) -> None:
        """Follows each `update` in a pass whose columns will be asked for, to gather them."""

    @abstractmethod
    def example_columns(self) -> Columns:
        """Each has a cell for every example that `update` has seen, in that order."""


@dataclass(frozen=True)
class Sample:
    """One example for the dashboards: an RGB picture [height, width, 3] and a table row."""

    picture: Array | None
    fields: Mapping[str, str | float]
    is_wrong: bool | None = None  # None where a prediction is not simply right or wrong.


@dataclass(frozen=True)
class FrozenEncoder:
    """A model's frozen backbone or text encoder. `key` changes whenever its features would."""

    key: str
    encode: Callable[[Array], Array]
    has_one_scale: bool = False
    """Whether all its stages have one size, so that a U-Net decoder needs only the last."""


@dataclass(frozen=True)
class Vocabulary:
    """What the places along one axis stand for, so that a warm start can match them by name.

    The module that a data option's `spec.vocabularies` names makes these from a run's assets.
    """

    names: Sequence[str]
    output: str | None = None  # The model's output whose last axis it is.
    ids: str | None = None  # The entry of the batch that holds places in `names`.
    features: Sequence[str] = ()  # The entries whose values, or embeddings, are joined to it.


class DataSource(ABC):
    """A data set and the way it is scored. The constructor reads and checks the files."""

    splits: Mapping[str, Split]
    """`train`, and `validation` and `test` where they exist."""

    stream: Stream | None = None
    """What training reads, if there is no `train` split."""

    fingerprint: str
    """A digest of the content, which does not change when the files move."""

    is_generated: bool = False
    """Whether the config alone decides the content, up to the rounding of the machine at hand."""

    is_split_in_time: bool = False
    """Whether validation is later than training, so that the two may differ by nature."""

    is_public: bool = False
    """Whether its samples may go to W&B unasked, as those of generated data do."""
    skipped_files: Sequence[Path] = ()
    """Missing or damaged files that the user chose to leave out. The run records them."""

    bit_depth: int | None = None
    """Of its images with more than 8 bits. The run keeps it as `data.bit_depth`."""

    skipped_later: Sequence[Path] = ()
    """Those that were met only in loading batches. It may grow during the run."""

    @abstractmethod
    def scorer(self, split: str) -> Scorer: ...

    def final_scorer(self, split: str) -> Scorer:
        """For the test pass and `evaluate`, which may take longer than a validation in training."""
        return self.scorer(split)

    def sizes(self) -> dict[str, Any]:
        """What models need to know of the data, such as the number of classes."""
        return {}

    def assets(self) -> dict[str, Any]:
        """Vocabularies and label names as JSON values. They are stored with the run."""
        return {}

    def adopt(self, assets: Mapping[str, Any]) -> None:  # noqa: B027
        """Switches to the `assets` of an earlier run, so that ids keep their meaning."""

    def add_to_account(self) -> None:  # noqa: B027
        """May tell `data.accounting` what the vocabularies cut off. Called after any `adopt`."""

    def check_activations(self, last: Mapping[str, str]) -> None:  # noqa: B027
        """May refuse a new run, given the `last` activation of each output that has one."""

    def use_earlier_runs(self, encoder_of: Callable[[Path], FrozenEncoder]) -> None:  # noqa: B027
        """May replace `image` or `images` by `representation`: what earlier runs encode them to.

        Called before any batch is loaded. `spec.source_runs` names the key that lists the runs.
        """

    def precompute(self, encoder: FrozenEncoder) -> None:  # noqa: B027
        """May add `features`, the encoder's output for `image`, to every later batch."""

    def precompute_text(self, encoder: FrozenEncoder) -> None:  # noqa: B027
        """May likewise add `question_features`, the encoder's output for `question`."""

    def example_names(self, split: str, indices: Array) -> list[str]:
        """As the user would find them, such as by a file and a line."""
        return [f"example {index} of {split}" for index in indices.tolist()]

    def example_answers(self, batch: Arrays, outputs: Arrays) -> list[dict[str, str]]:
        """May give each example's `target` and `prediction` in words, to show beside its loss."""
        return []

    def samples(
        self, split: str, indices: Array, outputs: Arrays, end_points: Arrays
    ) -> list[Sample]:
        """Shows what the model made of some examples."""
        return []
