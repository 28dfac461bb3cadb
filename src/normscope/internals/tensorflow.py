"""TensorFlow's private interface."""

import re
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any

import tensorflow as tf
from tensorflow.python.eager import context, forwardprop_util, record
from tensorflow.python.eager import tape as tapes
from tensorflow.python.framework import config, op_callbacks, random_seed
from tensorflow.python.ops import gen_random_ops, gen_stateful_random_ops, resource_variable_ops

from normscope.interface import Tensor


def is_under_tape() -> bool:
    """Whether a gradient tape is recording."""
    return bool(record.could_possibly_record())


def is_on_tape(tensor: Tensor) -> bool:
    """Whether a tape that is recording follows this tensor."""
    return bool(record.should_record_backprop([tensor]))


def has_tangents(tensors: Sequence[Tensor]) -> bool:
    """Whether a forward-mode accumulator follows one of `tensors`."""
    _, tangents = forwardprop_util.pack_tangents(tensors)
    return bool(tangents)


def is_deterministic() -> bool:
    """Whether `enable_op_determinism` was called."""
    return bool(config.is_op_determinism_enabled())


def tapes_paused() -> AbstractContextManager[None]:
    """Forward-mode accumulators pause too."""
    return record.stop_recording()


def allow_second_use(tape: tf.GradientTape) -> None:
    """For a new tape, which acts as ever, but keeps its records for `for_second_use`."""
    tape._tape = tape._kept = tapes.push_new_tape(True, tape._watch_accessed_variables)
    tapes.pop_tape(tape._tape)


def for_second_use(tape: tf.GradientTape) -> tf.GradientTape | None:
    """Before `tape.gradient`: a persistent tape with the same records, unless it has been reset."""
    if not tape._persistent and vars(tape).pop("_kept", None) is not tape._tape:
        return None
    second = object.__new__(tf.GradientTape)
    vars(second).update(_tape=tape._tape, _persistent=True, _recording=False)
    return second


def creation_order(tensor: Tensor) -> int:
    """Among eager tensors, or among those of one graph."""
    return int(tensor.op._id if tf.is_symbolic_tensor(tensor) else tensor._id)


def call_unchecked(concrete: Any, tensors: list[Tensor]) -> Any:
    """Calls a traced function on its flattened arguments, which must be what it was traced for."""
    return concrete._call_flat(tensors, concrete.captured_inputs)


def changes_state(graph: Any) -> bool:
    """Whether a function's graph may change a variable, a table or anything in Python."""
    definition = graph.as_graph_def()
    nodes = [*definition.node, *(n for part in definition.library.function for n in part.node_def)]
    # Random ops are none: a new graph has streams of its own.
    changing = ("Assign", "ResourceScatter", "LookupTableInsert", "Rng", "EagerPyFunc", "PyFunc")
    return any(node.op.startswith(changing) for node in nodes)


def current_graph() -> Any:
    """None when running eagerly. A loop's body and a nested function are graphs of their own."""
    return None if tf.executing_eagerly() else tf.compat.v1.get_default_graph()


def replica_copy(variable: tf.Variable) -> tf.Variable:
    """The calling replica's copy. Assigning to the mirrored whole would average the copies."""
    if isinstance(variable, tf.distribute.DistributedValues):
        return variable._get()
    return variable


def owner_of(handle: Tensor) -> Any:
    """The lookup table or the variable that a tensor stands for, or None."""
    reference = getattr(handle, "_parent_trackable", None)
    return reference() if reference else None


def is_reachable(graph: Any) -> bool:
    """Whether the code that is being traced or run may use the tensors of `graph`."""
    inner = current_graph()
    while inner is not graph and inner is not None:
        inner = getattr(inner, "outer_graph", None)
    return inner is graph


OpListener = Callable[..., None]


class _OpReporter:
    """Listeners share one callback, since TensorFlow gives each further one what the last returned.

    The threads of a strategy's replicas share their callbacks, so each listener notes its thread.
    """

    def __init__(self) -> None:
        self.listeners: list[tuple[int, OpListener, bool]] = []

    def __call__(self, kind: Any, inputs: Any, attrs: Any, outputs: Any, *a: Any, **k: Any) -> None:
        for thread, listener, with_attributes in tuple(self.listeners):
            if thread == threading.get_ident():
                attrs = attrs or ()
                more = [dict(zip(attrs[::2], attrs[1::2], strict=True))] if with_attributes else []
                listener(tf.compat.as_str(kind), inputs, outputs, *more)


@contextmanager
def ops_reported_to(listener: OpListener, *, with_attributes: bool = False) -> Iterator[None]:
    """Tells the type, the inputs and the outputs of each op that this thread runs or traces."""
    present = (each for each in context.context().op_callbacks if isinstance(each, _OpReporter))
    reporter = next(present, _OpReporter())
    entry = (threading.get_ident(), listener, with_attributes)
    reporter.listeners.append(entry)
    op_callbacks.add_op_callback(reporter)  # It is added only once.
    try:
        yield
    finally:
        reporter.listeners.remove(entry)
        if not reporter.listeners:
            op_callbacks.remove_op_callback(reporter)


def replace_random_op(name: str, replacement: Callable[..., Tensor]) -> None:
    """A function with which `tf.random` makes an op. `replacement` gets TensorFlow's own first."""
    setattr(gen_random_ops, name, partial(replacement, getattr(gen_random_ops, name)))


def replace_generator_state(replacement: Callable[..., Tensor]) -> None:
    """Likewise for the op that reads and advances the state of a `tf.random.Generator`."""
    ops = gen_stateful_random_ops
    ops.rng_read_and_skip = partial(replacement, ops.rng_read_and_skip)


def report_op_seeds(listener: Callable[[int | None], None]) -> None:
    """Tells the `seed` argument of each `tf.random` call, just before the call makes its op."""
    get_seed = random_seed.get_seed

    def reporting(op_seed: int | None) -> Any:
        listener(op_seed)
        return get_seed(op_seed)

    random_seed.get_seed = reporting


def is_vectorizing() -> bool:
    """Whether `tf.vectorized_map` is tracing its function, or rewriting the ops of that trace."""
    return bool(re.search(r"(^|/)(loop_body|pfor)(_\d+)?(/|$)", tf.get_current_name_scope()))


def local_variable(value: Any) -> tf.Variable:
    """A variable on the current device that no strategy mirrors. It can be made during a trace."""
    with tf.init_scope():
        return resource_variable_ops.ResourceVariable(value, trainable=False)


def scratch_variable(shape: Sequence[int], dtype: Any) -> tf.Variable:
    """In a graph: zeros that each run of it has to itself, wherever it runs."""
    zeros = tf.zeros(shape, dtype)
    handle = tf.raw_ops.VarHandleOp(dtype=dtype, shape=shape, shared_name=context.anonymous_name())
    variable = resource_variable_ops.BaseResourceVariable(
        trainable=False, shape=shape, dtype=zeros.dtype, handle=handle, handle_name="scratch"
    )
    variable.assign(zeros)
    return variable


def rarely(
    condition: Tensor, then: Callable[[], Tensor], otherwise: Callable[[], Tensor]
) -> Tensor:
    """A `tf.cond` that stays one op. The usual one visits every op of the branch not taken."""
    result = tf.cond(condition, then, otherwise)
    if not tf.executing_eagerly() and result.op.inputs:
        op = result.op.inputs[0].op
        if op.type in ("If", "StatelessIf"):
            op._set_attr("_lower_using_switch_merge", tf.compat.v1.AttrValue(b=False))
    return result


def optimize_graphs_once() -> None:
    """For a process of our own on a CPU: one round of TensorFlow's graph optimiser, not two.

    A second round regroups some sums, so a stored run would go on with other rounding than it
    began with. Three passes are left out, which take a third of the time and change no op here.
    """
    settings = tf.compat.v1.ConfigProto()
    rewriting = settings.graph_options.rewrite_options
    rewriting.meta_optimizer_iterations = rewriting.ONE
    rewriting.layout_optimizer = rewriting.OFF
    rewriting.memory_optimization = rewriting.NO_MEM_OPT
    rewriting.disable_tfg_optimizer = True
    context.context()._config = settings
    context.context().function_call_options = None  # This thread's copy of the settings.
