"""Data options with several tasks, of which `data.task` chooses one.

Their `spec.task_table` names a dict whose module loads no TensorFlow. Each of its tasks says what
a batch then `gives`, and which option of the `loss` group stands for `loss=by_task`.
"""

from collections.abc import Mapping, Sequence
from typing import Protocol

from normscope.config.components import locate, spec_of
from normscope.config.schema import Component
from normscope.errors import UserError, suggest

BY_TASK = "by_task"


class DataTask(Protocol):
    gives: Sequence[str]
    loss: str


def task_table(data: Component) -> Mapping[str, DataTask]:
    path = spec_of(data, "data").task_table
    return locate("data.spec.task_table", path) if path else {}


def chosen_task(data: Component, option: str | None) -> DataTask | None:
    table = task_table(data)
    if not table:
        return None
    name = str(data["task"])
    if name not in table:
        raise UserError(
            f"data.task is {name}, which is not a task of data={option}. {suggest(name, table)}"
        )
    return table[name]


def implied_overrides(values: Mapping[str, Component]) -> list[str]:
    """What settles a composed config's `data.task=null` and `loss=by_task`."""
    data, choices, implied = dict(values["data"]), values["choices"], []
    table = task_table(data)
    if table and data["task"] is None:
        wanted = spec_of(values["model"], "model").default_tasks
        data["task"] = next(name for name in (*wanted, *table) if name in table)
        implied.append(f"data.task={data['task']}")
    task = chosen_task(data, choices["data"])
    if task and choices["loss"] == BY_TASK:
        implied.append(f"loss={task.loss}")
    return implied
