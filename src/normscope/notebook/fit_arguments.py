"""A call of Keras' `fit`, as the arrays and the settings of a run. This loads no TensorFlow."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from numbers import Integral
from typing import Any

import numpy as np

from normscope.data.example_keys import row_keys
from normscope.errors import UserError, suggest
from normscope.interface import Arrays
from normscope.notebook.fit_arrays import FitData, from_arrays, from_dataset, is_dataset
from normscope.repairing.code_lines import EPOCHS_TAG

_HELD_OUT = 0.2
_FEWEST_TO_HOLD_OUT = 50  # Different inputs.
_EVALUATIONS = 8
_FEWEST_LOGGED_ROWS, _USUAL_LOG_EVERY = 16, 25


@dataclass
class FitArguments:
    """With the defaults of `fit`."""

    batch_size: int | None = None
    epochs: int = 1
    verbose: int | str = "auto"
    callbacks: Any = None
    validation_split: float = 0.0
    validation_data: Any = None
    shuffle: bool = True
    class_weight: Mapping[int, float] | None = None
    sample_weight: Any = None
    initial_epoch: int = 0
    steps_per_epoch: int | None = None
    validation_steps: int | None = None
    validation_batch_size: int | None = None
    validation_freq: int | Sequence[int] = 1

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> "FitArguments":
        known = [each.name for each in fields(cls)]
        for name, value in given.items():
            if name not in known:
                choices = suggest(name, [*known, "directory", "trials"])
                raise UserError(f"normscope.repair takes no argument {name}. {choices}")
            is_count = name == "epochs" or "batch_size" in name or "steps" in name
            is_positive = isinstance(value, Integral) and int(value) > 0
            if is_count and value is not None and not is_positive:
                raise UserError(f"{name} is {value!r}, but should be a whole number above 0.")
        found = cls(**{name: value for name, value in given.items() if value is not None})
        if found.initial_epoch >= found.epochs:
            raise UserError(
                f"initial_epoch is {found.initial_epoch}, which leaves none of the {found.epochs} "
                "epochs to train."
            )
        if not 0 <= found.validation_split < 1:
            raise UserError(
                f"validation_split is {found.validation_split}, but should be from 0 to under 1."
            )
        if found.class_weight and found.sample_weight is not None:
            raise UserError("class_weight and sample_weight are both given, but fit takes one.")
        return found


class FitCall:
    """`settings` are by dotted key, and `notes` say where the run differs from the call."""

    def __init__(self, x: Any, y: Any, arguments: FitArguments) -> None:
        self.arguments, self.notes = arguments, list[str]()
        self.train, self.batch_size, shuffles = self._training_data(x, y)
        self.validation = self._validation_data()
        self.has_own_validation = bool(self.validation or arguments.validation_split)
        rows = self.train.rows
        if not self.validation:
            rows = max(int(rows * (1 - arguments.validation_split)), 1)
        batches = math.ceil(rows / self.batch_size)
        self.steps_per_epoch = min(int(arguments.steps_per_epoch or batches), batches)
        self.epochs = int(arguments.epochs - arguments.initial_epoch)
        steps = self.epochs * self.steps_per_epoch
        fraction = 0.0 if self.validation else self._choose_validation()
        self.spares_rows = bool(fraction) and not self.has_own_validation  # That `fit` trains on.
        self.settings: dict[str, Any] = {
            "tags": [f"{EPOCHS_TAG}{self.epochs}"],
            "data.validation_fraction": fraction,
            "data.test_fraction": 0.0,
            "data.plain_split": not fraction,  # No row is left out for being in both splits.
            "trainer.steps": steps,
            "trainer.batch_size": min(self.batch_size, rows),
            "trainer.shuffle": shuffles,
            "trainer.eval_every": math.ceil(steps / _EVALUATIONS),
            "trainer.log_every": min(max(steps // _FEWEST_LOGGED_ROWS, 1), _USUAL_LOG_EVERY),
        }

    def arrays(self) -> Arrays:
        """The content of the .npz file."""
        validation = self.validation.as_split("validation") if self.validation else {}
        return self.train.as_split("train") | validation

    def _training_data(self, x: Any, y: Any) -> tuple[FitData, int, bool]:
        """Also returns the batch size, and whether the examples are shuffled."""
        given = self.arguments
        if not is_dataset(x):
            data = from_arrays("", x, y, given.sample_weight)
            usual = math.ceil(data.rows / given.steps_per_epoch) if given.steps_per_epoch else 32
            return data, int(given.batch_size or usual), bool(given.shuffle)
        if y is not None or given.sample_weight is not None:
            raise UserError("x is a dataset, so y and sample_weight should be None.")
        data, batch_size, is_shuffled = from_dataset("x", x, None)
        self.notes.append("The dataset was read once, so any random augmentation was drawn once.")
        return data, batch_size, is_shuffled and (hasattr(x, "cardinality") or given.shuffle)

    def _validation_data(self) -> FitData | None:
        given, steps = self.arguments.validation_data, self.arguments.validation_steps
        if given is None:
            return None
        if is_dataset(given):
            return from_dataset("validation_data", given, steps)[0]
        if not isinstance(given, tuple | list):
            given = [given]
        if not 1 <= len(given) <= 3:
            raise UserError("validation_data should be (x, y), (x, y, sample_weight) or a dataset.")
        data = from_arrays("validation_data's ", *given)
        size = self.arguments.validation_batch_size or self.batch_size
        return data.first(steps * size) if steps else data

    def _choose_validation(self) -> float:
        """Returns the share that the splitter is to hold out."""
        if reason := _why_all_rows_are_needed(self.train):
            self.validation = self.train
            self.notes.append(
                f"The trials were judged on the training examples themselves, since {reason}."
            )
            return 0.0
        if self.arguments.validation_split:
            self.notes.append(
                "The rows of validation_split were drawn at random. fit takes the last ones, "
                "which goes wrong on sorted data."
            )
            return float(self.arguments.validation_split)
        self.notes.append("A fifth of the examples was held out to judge the trials.")
        return _HELD_OUT


def _why_all_rows_are_needed(data: FitData) -> str | None:
    keys = np.stack([row_keys(values) for values in data.x.values()], axis=1)
    different = len(np.unique(keys, axis=0))
    if different < _FEWEST_TO_HOLD_OUT:
        return f"there are only {different} different inputs"
    columns = [column for a in data.x.values() for column in a.reshape(len(a), -1).T[:32]]
    if different == 2 ** len(columns) and all(len(np.unique(c)) == 2 for c in columns):
        return "they are a whole truth table"
    return None
