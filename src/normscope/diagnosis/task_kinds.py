"""What kind of inputs and targets a task has, and the last layer and loss that suit them."""

import math
import re
from typing import Literal, NamedTuple

from normscope.diagnosis.wording import number
from normscope.interface import CROSS_ENTROPIES
from normscope.runs.task import TaskDescription, Term

Form = Literal["two_classes", "class_numbers", "one_hot", "several_labels", "dense", "amounts"]

SLACK = 1e-3  # Of rounding, at the ends of a range.
_WIDE = 256  # Features. More may be the pixels of a flattened image.
_FOR_PATTERNS = re.compile("Conv|RNN|LSTM|GRU|Attention|Pooling")
_MOST_CLASSES = 20  # Targets with more values than this are amounts, unless the loss says not.


class Head(NamedTuple):
    """A last layer and its loss."""

    layer: str
    units: int
    activation: str
    loss: str

    @property
    def sentence(self) -> str:
        units = f"{self.units} {self.activation} units"
        if self.activation == "linear":
            units = "no activation"
        elif self.units == 1:
            units = f"one {self.activation} unit"
        return f"Use {self.loss}, with {units} in {self.layer}."


def has_images(task: TaskDescription) -> bool:
    return any(len(given.shape) == 3 for given in task.inputs.values())


def has_plain_features(task: TaskDescription) -> bool:
    """Whether an example is a short row of numbers, as a table's is.

    In an image or a sequence, a pattern may be anywhere, and no simple probe need find it.
    """
    shapes = [given.shape for given in task.inputs.values()]
    are_rows = all(len(shape) < 2 and sum(filter(None, shape)) < _WIDE for shape in shapes)
    return are_rows and not any(_FOR_PATTERNS.search(layer.kind) for layer in task.layers.values())


def width_of(term: Term) -> int:
    """The number of units of the output."""
    return term.output_shape[-1] if len(term.output_shape) > 1 else 1


def last_function(term: Term) -> str:
    return term.functions[-1] if term.functions else ""


def form_of(term: Term) -> Form:
    """`dense` targets are many amounts for each example, such as pixels."""
    targets, shape = term.targets, term.target_shape
    is_column = len(shape) == 1 or shape[-1] == 1 or term.kind == "sparse"
    if targets.distinct == 2 and is_column:
        return "two_classes"
    if targets.distinct == 2 and (targets.low, targets.high) == (0, 1):
        return "one_hot" if abs(targets.mean * shape[-1] - 1) < 0.1 else "several_labels"
    most = max(_MOST_CLASSES, width_of(term))
    if targets.whole and is_column and targets.distinct <= most and targets.high <= 2 * most:
        return "class_numbers"
    is_dense = math.prod(shape[1:]) > _MOST_CLASSES and targets.distinct > _MOST_CLASSES
    return "dense" if is_dense else "amounts"


def suiting_head(term: Term) -> Head:
    """One plain unit that is fitted to whole numbers, such as ratings, stays a regression."""
    targets, form = term.targets, form_of(term)
    units = term.target_shape[-1] if len(term.target_shape) > 1 else 1
    are_shares = targets.low >= 0 and targets.high <= 1
    is_regression = term.kind not in CROSS_ENTROPIES and width_of(term) == 1 and not are_shares
    match "amounts" if is_regression else form:
        case "two_classes":
            return Head(term.layer, 1, "sigmoid", "binary_crossentropy")
        case "class_numbers":
            units = max(int(targets.high) + 1, width_of(term))
            return Head(term.layer, units, "softmax", "sparse_categorical_crossentropy")
        case "one_hot":
            return Head(term.layer, units, "softmax", "categorical_crossentropy")
        case "several_labels":
            return Head(term.layer, units, "sigmoid", "binary_crossentropy")
    keeps_sigmoid = are_shares and last_function(term) == "sigmoid"
    return Head(term.layer, units, "sigmoid" if keeps_sigmoid else "linear", "mean_squared_error")


def recoding(term: Term) -> str:
    """A sentence on how to bring labels into the range that a cross-entropy wants."""
    targets, width = term.targets, width_of(term)
    if targets.distinct == 2:
        return f"Code the classes {number(targets.low)} and {number(targets.high)} as 0 and 1."
    if term.kind != "sparse":
        return "Scale the targets to the range from 0 to 1."
    if not targets.whole:
        return "Keep the class numbers out of the scaling, so that they stay whole."
    if targets.high - targets.low < width:
        verb, word = ("Subtract", "from") if targets.low > 0 else ("Add", "to")
        return f"{verb} {abs(targets.low):.0f} {word} the labels, so that they start at 0."
    if targets.low >= 0:
        return f"Give {term.layer} {targets.high + 1:.0f} units, one for each class."
    return f"If {targets.low:.0f} stands for no label, give it to the loss as ignore_class."
