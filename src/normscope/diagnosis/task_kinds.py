"""What kind of inputs and targets a task has, and the last layer and loss that suit them."""

import math
import re
from typing import Literal

from normscope.diagnosis.wording import number
from normscope.runs.task import TaskDescription, Term

Form = Literal["two_classes", "class_numbers", "one_hot", "several_labels", "dense", "amounts"]

SLACK = 1e-3  # Of rounding, at the ends of a range.
_WIDE = 256  # Features. More may be the pixels of a flattened image.
_FOR_PATTERNS = re.compile("Conv|RNN|LSTM|GRU|Attention|Pooling")
_MOST_CLASSES = 20  # Targets with more values than this are amounts, unless the loss says not.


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


def suiting_head(term: Term) -> str:
    """A sentence on the last layer and the loss for these targets."""
    layer, units = term.layer, term.target_shape[-1]
    match form_of(term):
        case "two_classes":
            head, loss = "one sigmoid unit", "binary_crossentropy"
        case "class_numbers":
            units = max(int(term.targets.high) + 1, width_of(term))
            head, loss = f"{units} softmax units", "sparse_categorical_crossentropy"
        case "one_hot":
            head, loss = f"{units} softmax units", "categorical_crossentropy"
        case "several_labels":
            head, loss = f"{units} sigmoid units", "binary_crossentropy"
        case _:
            head, loss = "no activation", "mean_squared_error"
    return f"Use {loss}, with {head} in {layer}."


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
