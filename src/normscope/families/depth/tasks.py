"""What `data.task` chooses for a data set of clips. This loads no TensorFlow."""

from typing import NamedTuple


class ClipTask(NamedTuple):
    gives: tuple[str, ...]
    loss: str


UNPOSED_TASKS = {"snippets": ClipTask(("frames", "intrinsics", "snippet"), "sfmlearner")}
TASKS = UNPOSED_TASKS | {"posed_pairs": ClipTask(("frames", "intrinsics", "motion"), "layered")}
