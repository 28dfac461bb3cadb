"""One test for each private interface that `normscope.internals` uses.

After an upgrade of a library, the test that fails here names what it changed.
"""

import re

import keras
import numpy as np
import tensorflow as tf
from hydra.types import RunMode

from harness import ROOT
from normscope.internals import hydra as hydra_internals
from normscope.internals import keras as keras_internals
from normscope.internals import lookups as lookup_internals
from normscope.internals import tensorboard as tensorboard_internals
from normscope.internals import tensorflow as tf_internals
from normscope.loggers.events import EventFile


def test_private_interfaces_are_used_nowhere_else():
    private = re.compile(
        r"tensorflow\.python|keras\.src|hydra\._internal|hydra\.core|wandb\.(proto|sdk)"
        r"|tensorboard\.backend|_flatten_layers|_keras_mask"
        r"|\b(?!self\b|cls\b|os\b)[a-z_]+\._(?!target_|replace\b|asdict\b|repr_html_|_)[a-z]"
    )
    found = [
        f"{path.name}: {line.strip()}"
        for path in (ROOT / "src" / "normscope").rglob("*.py")
        if path.parent.name != "internals"
        for line in path.read_text().splitlines()
        if private.search(line)
    ]
    assert found == []


def test_keras_names_layers_anew_and_keeps_the_logits_and_the_state_of_a_call():
    keras.layers.Dense(1)
    keras_internals.restart_automatic_names()
    layer, seen = keras.layers.Dense(2, "softmax", kernel_initializer="ones"), {}
    assert layer.name == "dense"
    np.testing.assert_array_equal(keras_internals.logits_behind(layer(tf.ones([1, 3]))), [[3, 3]])
    noting = keras.layers.Lambda(lambda x: seen.update(keras_internals.call_state()) or x)
    noting.dtype_policy = "mixed_bfloat16"
    noting(tf.ones(1), training=True)
    assert (seen["current_call_ctx"].training, seen["autocast_scope"].dtype) == (True, "bfloat16")


def test_tensorflow_tells_and_pauses_a_recording_tape():
    x = tf.Variable(2.0)
    assert not tf_internals.is_under_tape()
    with tf.GradientTape() as tape:
        assert tf_internals.is_under_tape()
        with tf_internals.tapes_paused():
            unseen = x * x
        y = 3 * x + unseen
    assert tape.gradient(y, x) == 3


def test_tensorflow_tells_which_tensors_forward_mode_follows():
    x, other = tf.constant(2.0), tf.constant(3.0)
    assert not tf_internals.has_tangents([x])
    with tf.autodiff.ForwardAccumulator(x, tf.constant(1.0)):
        assert tf_internals.has_tangents([other, x * other])
        assert not tf_internals.has_tangents([other])


def test_tensorflow_gives_a_loop_body_a_graph_of_its_own():
    graphs = [tf_internals.current_graph()]

    def body(index):
        graphs.append(tf_internals.current_graph())
        return [index + 1]

    @tf.function(autograph=False)
    def outer():
        graphs.append(tf_internals.current_graph())
        return tf.while_loop(lambda index: index < 2, body, [tf.constant(0)])

    outer()
    assert graphs[0] is None and len(set(map(id, graphs))) == 3


def test_tensorflow_has_a_method_for_a_replica_s_copy():
    # A strategy would need a process of its own. tests/training/test_replicas.py runs one.
    from tensorflow.python.distribute.values import MirroredVariable

    assert issubclass(MirroredVariable, tf.distribute.DistributedValues)
    assert callable(MirroredVariable._get)


def test_keras_lists_direct_sublayers():
    layer = keras.Layer()
    layer.parts = [keras.layers.TimeDistributed(keras.layers.Dense(1)), keras.layers.ReLU()]
    assert keras_internals.sublayers(layer) == list(layer.parts)


def test_keras_infers_shapes_in_a_scratch_graph():
    seen = []

    class Spy(keras.Layer):
        def call(self, x):
            seen.append(keras_internals.is_shape_inference(tf_internals.current_graph()))
            return x

    Spy()(keras.Input([2]))
    tf.function(Spy())(tf.zeros([1, 2]))
    assert (seen[0], seen[-1]) == (True, False)


def test_keras_keeps_a_mask_on_the_tensor():
    masked = keras.layers.Masking()(tf.constant([[[4.0], [0.0]]]))
    copy = masked + 0
    keras_internals.copy_mask(masked, copy)
    assert keras.layers.GlobalAveragePooling1D()(copy) == 4


def test_keras_optimizers_keep_and_name_their_slots_as_expected():
    layer, optimizer = keras.layers.Dense(2, name="dense"), keras.optimizers.Adam(beta_2=0.99)
    layer.build([None, 2])
    assert keras_internals.built_variables(optimizer) == []
    optimizer.apply([tf.ones([2, 2]), tf.fill([2], 2.0)], layer.weights)
    assert list(map(id, keras_internals.built_variables(optimizer))) == list(map(id, layer.weights))
    momentum, velocity = keras_internals.adam_moments(optimizer, layer.bias)
    np.testing.assert_allclose([momentum.numpy()[0], velocity.numpy()[0]], [0.2, 0.04], 1e-5)
    assert momentum.name == f"{keras_internals.slot_prefix(layer.bias)}_momentum"


def test_hydra_takes_an_option_from_the_folder_that_goes_before(tmp_path):
    for number, folder in enumerate(["ours", "theirs"]):
        (tmp_path / folder / "group").mkdir(parents=True)
        (tmp_path / folder / "group" / "a.yaml").write_text(f"number: {number}")
    (tmp_path / "ours" / "main.yaml").write_text("defaults: [{group: a}]")
    loader = hydra_internals.config_loader(tmp_path / "ours", before=tmp_path / "theirs")
    assert loader.load_configuration("main", [], RunMode.RUN).group.number == 1
    assert hydra_internals.chosen_options(loader, "main", [])["group"] == "a"
    assert ("group", {"group": {"number": 1}}) in hydra_internals.composed_parts(loader, "main", [])


def test_hydra_parses_and_quotes_overrides():
    text = "it's é, [1]\\"
    assert hydra_internals.parsed_override(f"a={hydra_internals.in_quotes(text)}").value() == text
    assert hydra_internals.choices_of(hydra_internals.parsed_override("a=1,x,[2]")) == [
        1,
        "x",
        "[2]",
    ]


def test_hydra_makes_a_launcher_with_callbacks(tmp_path):
    (tmp_path / "main.yaml").write_text("number: 1")
    loader, seen = hydra_internals.config_loader(tmp_path), []
    quiet = ["hydra/hydra_logging=none", "hydra/job_logging=none", f"hydra.sweep.dir={tmp_path}"]
    config = loader.load_configuration("main", [*quiet, "hydra.job.chdir=false"], RunMode.MULTIRUN)
    hydra_internals.make_current(config)
    context = hydra_internals.sweep_context(loader, config)
    launcher = hydra_internals.new_launcher(context, lambda job: seen.append(job.number), config)
    launcher.launch([["number=2"]], initial_job_idx=0)
    assert seen == [2]


def test_tensorboard_reads_records_up_to_a_torn_one(tmp_path):
    file = EventFile(tmp_path)
    file.write(1, graph_def=b"x" * 100)
    file.write(2, graph_def=b"y" * 100)
    written = [record.numpy() for record in tf.data.TFRecordDataset(str(file.path))]
    assert len(written) == 3
    file.path.write_bytes(file.path.read_bytes()[:-20])
    assert list(tensorboard_internals.read_records(file.path)) == written[:2]


def test_tensorflow_reports_each_op_and_tells_an_outer_graph_from_a_finished_one():
    seen, graphs = [], []

    @tf.function(autograph=False)
    def traced(x):
        graphs.append(tf_internals.current_graph())
        with tf_internals.ops_reported_to(lambda kind, inputs, outputs: seen.append(kind)):
            y = tf.sigmoid(x)
        return tf.cond(x > 0, lambda: y * float(tf_internals.is_reachable(graphs[0])), lambda: y)

    assert traced(tf.constant(1.0)) > 0.5
    assert seen == ["Sigmoid"] and not tf_internals.is_reachable(graphs[0])


def test_tensorflow_keeps_a_rare_branch_as_one_op_and_makes_a_variable_during_a_trace():
    made = []

    @tf.function(autograph=False)
    def count(is_due):
        if not made:
            made.append(tf_internals.local_variable(0.0))
        return tf_internals.rarely(is_due, lambda: made[0].assign_add(1.0), lambda: tf.zeros([]))

    for is_due in (True, False, True):
        count(tf.constant(is_due))
    graph = count.get_concrete_function(tf.constant(True)).graph
    (branch,) = (op for op in graph.get_operations() if op.type == "If")
    assert made[0].numpy() == 2 and not branch.get_attr("_lower_using_switch_merge")


def test_keras_keeps_masks_and_logits_on_tensors_and_arguments_in_losses():
    words = keras.layers.Embedding(3, 2, mask_zero=True)(tf.constant([[1, 0]]))
    np.testing.assert_array_equal(keras_internals.mask_of(words), [[True, False]])
    sure = keras.activations.sigmoid(tf.constant([[50.0]]))
    same = tf.identity(sure)
    keras_internals.copy_logits(sure, same)
    # From the probability alone, which is clipped, the loss would be 16.
    assert keras.losses.binary_crossentropy(tf.zeros([1, 1]), same) == 50
    loss = keras.losses.BinaryCrossentropy(from_logits=True)
    assert keras_internals.loss_arguments(loss)["from_logits"]
    given = keras.Input([2])
    bare, plain = keras.Model(given, given * 2), keras.Model(given, keras.layers.ReLU()(given))
    assert keras_internals.has_bare_ops(bare) and not keras_internals.has_bare_ops(plain)
    plain.compile(loss=loss)
    assert keras_internals.is_container_of_losses(plain._compile_loss)
    assert not keras_internals.is_container_of_losses(loss)


def test_keras_variables_take_stand_ins_and_substitutes():
    variable, other, stand_in = keras.Variable(1.0), keras.Variable(2.0), tf.Variable(5.0)
    with keras_internals.stored_in([(variable, stand_in)]):
        variable.assign_add(1.0)
        assert keras_internals.store_of(variable) is stand_in
    assert (variable.numpy(), stand_in.numpy()) == (1, 6)
    with keras_internals.Substituted([(variable, tf.constant(7.0))]):
        other.assign(variable * 1)
        assert keras_internals.is_substituted(variable)
        assert not keras_internals.is_substituted(other)
    assert (variable.numpy(), other.numpy()) == (1, 7)


def test_a_keras_optimizer_numbers_its_variables_and_can_skip_its_sum_over_replicas():
    def op_types(optimizer):
        variables = [keras.Variable(1.0), keras.Variable(2.0)]
        optimizer.build(variables)
        assert keras_internals.variable_index(optimizer, variables[1]) == 1
        step = tf.function(lambda: optimizer.apply([tf.ones([])] * 2, variables), autograph=False)
        return {op.type for op in step.get_concrete_function().graph.get_operations()}

    keras_internals.skip_replica_sum(skipping := keras.optimizers.SGD())
    assert "IdentityN" in op_types(keras.optimizers.SGD()) - op_types(skipping)


def test_each_run_of_a_graph_has_its_scratch_variable_to_itself():
    count = tf.function(lambda: tf_internals.scratch_variable([], "int32").assign_add(1) + 0)
    assert [int(count()), int(count())] == [1, 1]


def test_tensorflow_takes_the_number_of_rounds_of_its_graph_optimiser():
    from tensorflow.python.eager import context

    tf_internals.optimize_graphs_once()
    serialized = context.context().function_call_options.config_proto_serialized
    rewriting = tf.compat.v1.ConfigProto.FromString(serialized).graph_options.rewrite_options
    assert rewriting.meta_optimizer_iterations == rewriting.ONE


def test_keras_reports_an_adapted_layer_and_lets_its_vocabulary_change_size():
    seen = []
    with lookup_internals.adapting_reported_to(seen.append):
        layer = keras.layers.StringLookup(output_mode="multi_hot")
        layer.adapt(["b", "a", "b"])
    assert seen == [layer, layer]
    assert layer.name == "string_lookup"
    assert lookup_internals.adapted_state(layer)["tokens"].tolist() == [b"b", b"a"]
    lookup_internals.set_adapted_state(layer, {"tokens": np.array([b"x", b"\xff", b"a"], object)})
    assert layer(tf.constant([[b"\xff", b"b"]])).numpy().tolist() == [[1, 0, 1, 0]]
    assert tf_internals.owner_of(layer.lookup_table.resource_handle) is layer.lookup_table


def test_each_of_two_listeners_gets_the_outputs_of_a_traced_op():
    seen = {"outer": {}, "inner": {}}

    def listening(name):
        return tf_internals.ops_reported_to(lambda op, _, outputs: seen[name].update({op: outputs}))

    with listening("outer"), listening("inner"):
        tf.function(lambda x: tf.sigmoid(x), autograph=False).get_concrete_function(tf.ones(1))
    assert [ops["Sigmoid"][0].op.type for ops in seen.values()] == ["Sigmoid", "Sigmoid"]
