"""What `data.task` chooses for a data set of clips. This loads no TensorFlow."""

from typing import NamedTuple


class Task(NamedTuple):
    gives: tuple[str, ...]
    loss: str


UNPOSED_TASKS = {"snippets": Task(("frames", "intrinsics", "snippet"), "sfmlearner")}
TASKS = UNPOSED_TASKS | {"posed_pairs": Task(("frames", "intrinsics", "motion"), "layered")}
