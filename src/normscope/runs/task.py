"""task.json: the facts about a run's data, losses and layers that its curves do not show."""

from typing import Literal

from pydantic import BaseModel, ValidationError

from normscope.files import write_text
from normscope.interface import LossKind
from normscope.runs.directory import RunDirectory


class Values(BaseModel):
    """Of the finite numbers in a sample."""

    low: float
    high: float
    mean: float
    std: float
    whole: bool
    distinct: int


class Shift(BaseModel):
    """Validation inputs against training inputs, for a typical feature."""

    validation: Values
    offset: float  # Between the means, in training standard deviations.
    scale: float  # The ratio of the standard deviations.


class Input(BaseModel):
    values: Values
    shape: list[int | None] = []  # Of one example.
    shift: Shift | None = None


class Leak(BaseModel):
    how: Literal["feature", "same_tokens", "next_tokens"]
    input: str
    feature: int = 0
    correlation: float = 1.0


class Term(BaseModel):
    """A loss that compares one output with targets."""

    loss: str
    kind: LossKind
    from_logits: bool = False
    layer: str  # Which gives the output.
    functions: list[str] = []  # The activation functions that the output went through last.
    output_shape: list[int]
    target_shape: list[int]
    outputs: Values  # At the first step.
    targets: Values
    ignores_pairing: bool = False  # The loss stays the same when the examples swap their targets.
    prefers_errors: bool = False  # It is lower for wrong outputs than for the targets themselves.
    drift: float | None = None  # The share of the targets' variance that lies between batches.
    validation_offset: float | None = None  # Of the targets' mean, in standard deviations.
    linear_skill: float | None = None  # The held-out R² of a ridge regression on the inputs.
    neighbour_skill: float | None = None  # The same, of the mean of the nearest examples.
    commonest_share: float | None = None  # The accuracy of always giving the commonest target.
    # The best constant's loss and a perfect output's, scored as the validation loss is.
    validation_constant: float | None = None
    validation_floor: float = 0.0
    leak: Leak | None = None


class Layer(BaseModel):
    kind: str  # The class.
    activation: str | None = None  # For a Keras layer that has one.
    is_custom: bool = False  # Whether it runs code of the user's.
    rate: float | None = None  # Of dropout.
    momentum: float | None = None  # Of batch norm.
    is_regularized: bool = False
    # By the constructor's argument: the factors `l1` and `l2`, for those that are not 0.
    regularizers: dict[str, dict[str, float]] = {}
    weighs_values: bool = False  # Its softmax is multiplied with other values, as in a gate.


class Optimizer(BaseModel):
    kind: str
    weight_decay: float = 0.0
    clipping: float | None = None


class TaskDescription(BaseModel):
    inputs: dict[str, Input] = {}
    terms: dict[str, Term] = {}  # By the name in `losses_constant/<name>`.
    layers: dict[str, Layer] = {}  # By path. The model's own is "model".
    # Those that give an output, hold one that does, or stand between it and the last weights.
    output_layers: list[str] = []
    optimizers: list[Optimizer] = []
    has_players: bool = False  # Whether groups of variables minimise losses of their own.
    unknown_tokens: dict[str, float] = {}  # By lookup layer: their share in the first batch.


def write_task(run: RunDirectory, task: TaskDescription) -> None:
    write_text(run.path / "task.json", task.model_dump_json(indent=1, exclude_defaults=True))


def stored_task(run: RunDirectory) -> TaskDescription:
    """Empty for a run that has none. The diagnosis then goes by the curves alone."""
    try:
        return TaskDescription.model_validate_json((run.path / "task.json").read_bytes())
    except (OSError, ValidationError):
        return TaskDescription()
