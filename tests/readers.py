"""The (tag, step, value) points of each log."""

import tensorflow as tf
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from wandb_files import logged_scalars


def jsonl_points(run):
    return [(tag, row["step"], v) for row in run.rows for tag, v in row.items() if tag != "step"]


def tensorboard_events(run):
    """The reader that purges nothing, so a repeated step shows."""
    events = EventAccumulator(
        str(run.path / "tensorboard"), size_guidance={"tensors": 0}, purge_orphaned_data=False
    )
    return events.Reload()


def tensorboard_points(run):
    events = tensorboard_events(run)
    return [
        (tag, event.step, float(tf.make_ndarray(event.tensor_proto)))
        for tag in events.PluginTagToContent("scalars")
        for event in events.Tensors(tag)
    ]


def wandb_points(run):
    history = logged_scalars(run.path / "wandb")
    return {(tag, step, value) for step, row in history.items() for tag, value in row.items()}
