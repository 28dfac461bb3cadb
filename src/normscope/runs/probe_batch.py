"""probe_batch.safetensors: a run's probe batch, and its activations at step 0."""

from safetensors import SafetensorError
from safetensors.numpy import load_file

from normscope.data.strings import packed, unpacked
from normscope.errors import UserError
from normscope.interface import Arrays
from normscope.runs.checkpoints import arrays_under, write_arrays
from normscope.runs.directory import RunDirectory

_INPUTS, _ACTIVATIONS = "inputs/", "activations/"


def write_probe_batch(run: RunDirectory, inputs: Arrays, activations: Arrays) -> None:
    arrays = {_INPUTS + key: values for key, values in packed(inputs).items()}
    arrays |= {_ACTIVATIONS + name: values for name, values in activations.items()}
    write_arrays(run.probe_batch_path, arrays)


def read_probe_batch(run: RunDirectory) -> tuple[Arrays, Arrays]:
    """The inputs and the activations. Both are empty if the run has kept none."""
    path = run.probe_batch_path
    try:
        arrays = load_file(path) if path.exists() else {}
    except SafetensorError as error:
        raise UserError(f"{path} is damaged ({error}). Put it back, or remove it.") from None
    return unpacked(arrays_under(arrays, _INPUTS)), arrays_under(arrays, _ACTIVATIONS)
