"""A built model with its named variables, and which of them train."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from functools import cached_property
from inspect import signature
from typing import Any

import keras
import tensorflow as tf

from normscope.config.components import build, locate, spec_of
from normscope.config.schema import Component, Config
from normscope.data.strings import dtype_name
from normscope.errors import UserError, some_of
from normscope.interface import Adapter, Arrays, Generates, Pretrained, Tensor, Tensors
from normscope.internals.keras import keep_losses_unscaled
from normscope.measuring.context import Context, has_context, within
from normscope.measuring.naming import named_layers, named_weights
from normscope.measuring.output_tracker import OutputTracker
from normscope.measuring.recorder import marks_sent_to
from normscope.measuring.taps import Taps
from normscope.runtime.devices import Devices, as_tensors
from normscope.runtime.groups import choose_trainable, make_groups
from normscope.runtime.noise import drawing_from
from normscope.runtime.recomputation import recomputing
from normscope.runtime.variational import Variational, chosen_means
from normscope.runtime.wiring import Wiring


class Added(threading.local):
    """What layers added to the loss in the last forward pass. Each replica's thread has its own."""

    def __init__(self) -> None:
        self.losses: list[Tensor] = []  # From `add_loss`.
        self.terms: Tensors = {}  # From `context().add_term`.

    def clear(self) -> None:
        self.losses.clear()
        self.terms.clear()


class Network:
    """Builds `config.model` for the data's `sizes`, by calling it once on an `example` batch."""

    def __init__(
        self, config: Config, sizes: Mapping[str, Any], example: Arrays, devices: Devices
    ) -> None:
        self.config, self.example, self.data_sizes = config, example, sizes
        self._sizes = _checked_sizes(config.model, sizes, example)
        self.batch_shapes: dict[str, list[int]] = self._sizes["batch_shapes"]
        self.marks_norms = False  # Whether the model has a `collect("norms", ...)` of its own.
        self.variational = Variational(config.variational, {}, None)  # Until the model is built.
        self.trained_steps = 0  # Of the weights, for `context().step` outside training.
        self.added = Added()
        self._spare: keras.random.SeedGenerator | None = None  # Building draws as it always does.
        if devices.owns_process:
            keras.utils.set_random_seed(config.seed)
        with devices.strategy.scope():
            first_pass = self._build(example)
            self._name_layers_and_weights()
            self._choose_what_trains(first_pass)
            self._spare = keras.random.SeedGenerator(config.seed, name="spare_seed_generator")
            self.seed_states.append(self._spare.state)
        self._adapt_layers(devices.replicas)

    # The stages of the constructor.

    def _build(self, example: Arrays) -> Taps:
        """Makes the model and calls it. The taps that it returns know the order of the layers."""
        config, batch = self.config, as_tensors(example)
        with unwrapping_user_errors(), self.running(batch, training=False):
            self.built = build("model", config.model, **self._sizes_for(config.model))
            is_adapted = isinstance(self.built, Adapter)
            self.model = self.built.keras_model if is_adapted else self.built
            self._call = self.built.adapted_call if is_adapted else self.model
            with (
                closing(Taps(self.model)) as taps,
                OutputTracker(taps).tracking() as tracker,
                marks_sent_to(self._note_mark, ["norms"]),
            ):
                outputs = self(batch, training=False)
            self.loss_is_a_layer = _names_a_layer(config.loss)
            if self.loss_is_a_layer:  # This builds it.
                self.loss(batch, outputs, training=False)
        self.ends = {name: tracker.end(tensor) for name, tensor in outputs.items()}
        self.output_layers, self.weighing_layers = tracker.output_layers(), tracker.roles.weighing
        # An adapter hands its Keras model the inputs alone, unless it hands on the dict.
        self.takes_batch = any(isinstance(given, Mapping) for given in tracker.arguments)
        return taps

    def _name_layers_and_weights(self) -> None:
        """Those of a loss that is a layer come last, below `loss/`."""
        self.layers = named_layers(self.model, numbering=True)
        self.weights = named_weights(self.model, numbering=True)
        variables = list(self.model.variables)  # With the states of seed generators.
        if self.loss_is_a_layer:
            if "loss" in self.layers:
                raise UserError("The model has a layer called loss, which is the loss's own name.")
            self.layers["loss"] = self.loss
            for path, layer in named_layers(self.loss, numbering=True).items():
                self.layers[f"loss/{path}"] = layer
            for name, weight in named_weights(self.loss, numbering=True).items():
                self.weights[f"loss/{name}"] = weight
            variables += self.loss.variables
        known = {id(weight) for weight in self.weights.values()}
        self.seed_states = [variable for variable in variables if id(variable) not in known]

    def _choose_what_trains(self, first_pass: Taps) -> None:
        """Freezes what the config says, adds variational scales, and forms the optimizer groups."""
        config = self.config
        self.trainable = choose_trainable(config.trainer, self.weights, self.layers)
        of_the_loss = [n for n in self.trainable if self.loss_is_a_layer and n.startswith("loss/")]
        of_the_model = {n: w for n, w in self.trainable.items() if n not in of_the_loss}
        means = chosen_means(config.variational, of_the_model, self.batch_norms)
        examples = self._sizes.get("training_examples")
        self.variational = Variational(config.variational, means, examples)
        self.weights |= self.variational.scales
        self.trainable |= self.variational.scales
        in_call_order = first_pass.in_call_order([*of_the_model, *self.variational.scales])
        self.variable_order = in_call_order + of_the_loss
        self.groups = make_groups(config.optimizer, list(self.trainable), self.variable_order)
        self._statistics = [
            weight
            for name, weight in self.weights.items()
            if not weight.trainable
            and self.layers.get(name.rpartition("/")[0], self.model).trainable
        ]

    def _adapt_layers(self, replicas: int) -> None:
        for layer in (self.model, *self.layers.values()):
            # Keras keeps added losses on the layer, where the replicas' threads mix theirs up.
            layer.add_loss = lambda loss: self.added.losses.extend(tf.nest.flatten(loss))
        if self.config.model.get(spec_of(self.config.model).dropout_key or "") == 0:
            for layer in self.layers.values():
                if isinstance(layer, keras.layers.Dropout):
                    layer.rate = 0.0
        if replicas > 1:
            keep_losses_unscaled(has_context)  # The step weighs each slice itself.
            if self.config.hardware.xla and self.batch_norms:
                raise UserError(
                    f"Batch norm ({some_of(self.batch_norms, 3)}) shares its statistics between "
                    "replicas, which XLA cannot compile. Set hardware.xla=false, use one replica, "
                    "or freeze those layers with trainer.freeze."
                )
            for layer in self.batch_norms.values():
                layer.synchronized = True

    # Running the model.

    def __call__(self, batch: Tensors, *, training: bool) -> Tensors:
        """The model's outputs, with half precision raised to float32."""
        self.added.clear()
        with self.in_a_pass(batch, training=training), self.variational.applied(training=training):
            return self._checked(self._call(dict(batch), training=training), "returned")

    def generate(self, batch: Tensors) -> Tensors:
        """Nothing, unless the model has a `generate` whose argument is called `batch`."""
        model = self.built
        if not isinstance(model, Generates) or "batch" not in signature(model.generate).parameters:
            return {}
        with self.in_a_pass(batch, training=False):
            return self._checked(model.generate(batch=dict(batch)), "generated")

    @cached_property
    def loss(self) -> Any:
        """Built only when it is needed, unless it is a layer. Prediction needs none."""
        self._sizes["model"] = self.built
        return build("loss", self.config.loss, **self._sizes_for(self.config.loss))

    @contextmanager
    def running(
        self, batch: Tensors, *, training: bool, step: Tensor = None, rows: Tensor = None
    ) -> Iterator[None]:
        """Sets what `normscope.context()` gives. `rows` tell the examples' random keys apart."""
        step = tf.constant(self.trained_steps) if step is None else step
        rows = tf.range(tf.shape(next(iter(batch.values())))[0]) if rows is None else rows
        seed, terms, spare = self.config.seed, self.added.terms, self._spare
        with (
            within(
                Context(step, training, seed, rows, lambda: self.loss, terms, self.added.losses)
            ),
            recomputing(
                lambda: len(terms) + len(self.added.losses), [spare.state] if spare else []
            ),
            drawing_from(spare, self.seed_states) if spare else nullcontext(),
        ):
            yield

    def in_a_pass(self, batch: Tensors, *, training: bool) -> AbstractContextManager[None]:
        """For a caller that has not said which step and rows these are."""
        return nullcontext() if has_context() else self.running(batch, training=training)

    @cached_property
    def wiring(self) -> Wiring:
        """The terms of a loss that is a layer count as outputs, below `loss/`."""
        batch = as_tensors(self.example)

        def forward() -> Tensors:
            self.finish_loading()  # So that Normalization's copies are traced to its variables.
            with self.running(batch, training=False):
                outputs = self(batch, training=False)
                terms = self.loss(batch, outputs, training=False) if self.loss_is_a_layer else {}
            return outputs | {f"loss/{name}": total for name, (total, _) in terms.items()}

        statistics = self.read_statistics()
        found = Wiring(forward, batch, self.weights)
        self.restore_statistics(statistics)
        return found

    @cached_property
    def taps(self) -> Taps:
        """Put in only when first needed, so that a loaded model stays as its author wrote it."""
        return Taps(self.model)

    def load_pretrained(self) -> None:
        for layer in (self.model, *self.layers.values()):
            if layer.built and isinstance(layer, Pretrained):
                layer.load_pretrained()

    def finish_loading(self) -> None:
        """Keras' Normalization layer works from a copy of its variables, which this renews."""
        for layer in self.layers.values():
            if isinstance(layer, keras.layers.Normalization) and layer.built:
                layer.finalize_state()

    def reseed(self, key: Tensor) -> None:
        """Makes all of the model's randomness a function of `key`, on the calling replica.

        Left alone, Keras draws the same dropout mask on every replica.
        """
        count = len(self.seed_states)
        # XLA generates other bits by default. Naming the algorithm keeps the seeds the same.
        seeds = tf.random.stateless_uniform([count, 2], key, 0, 2**30, tf.int32, alg="philox")
        for state, seed in zip(self.seed_states, tf.unstack(seeds, count), strict=True):
            state.value.assign(tf.cast(seed, state.dtype))

    def read_statistics(self) -> list[Tensor]:
        """What a training-mode forward pass changes, such as batch norm's moving averages."""
        return [tf.identity(weight.value) for weight in self._statistics]

    def restore_statistics(self, values: list[Tensor]) -> None:
        for weight, value in zip(self._statistics, values, strict=True):
            weight.value.assign(value)

    @property
    def batch_norms(self) -> dict[str, keras.Layer]:
        """Those that normalise by the batch in training."""
        return {
            path: layer
            for path, layer in self.layers.items()
            if isinstance(layer, keras.layers.BatchNormalization) and layer.trainable
        }

    def layer_of(self, variable: str) -> keras.Layer | None:
        path = variable.rpartition("/")[0]
        return self.layers.get(path) if path else self.model

    def _sizes_for(self, component: Component) -> dict[str, Any]:
        spec = spec_of(component)
        return {n: self._sizes[n] for n in (*spec.sizes, *spec.optional_sizes) if n in self._sizes}

    def _checked(self, outputs: Any, verb: str) -> Tensors:
        if not isinstance(outputs, Mapping):
            raise UserError(
                f"{self.config.model['_target_']} {verb} {type(outputs).__name__}, but a model "
                "should return a dict of tensors."
            )
        return {
            name: tf.cast(value, tf.float32) if value.dtype.is_floating else value
            for name, value in outputs.items()
        }

    def _note_mark(self, *mark: object) -> None:
        self.marks_norms = True


def _checked_sizes(model: Component, sizes: Mapping[str, Any], example: Arrays) -> dict[str, Any]:
    """The data's sizes with the batch's shapes, if they hold all that the model needs."""
    shapes = {name: list(value.shape[1:]) for name, value in example.items()}
    dtypes = {name: dtype_name(value) for name, value in example.items()}
    given = {"batch_shapes": shapes, "batch_dtypes": dtypes, **sizes}
    missing = [name for name in spec_of(model).sizes if name not in given]
    if missing:
        raise UserError(
            f"The model needs {some_of(missing)} from the data, which gives only: "
            f"{some_of(sizes) or 'nothing'}."
        )
    return given


def _names_a_layer(component: Component) -> bool:
    with suppress(UserError):  # Whatever needs the loss says so later.
        target = locate("loss._target_", component["_target_"])
        return isinstance(target, type) and issubclass(target, keras.Layer)
    return False


@contextmanager
def unwrapping_user_errors() -> Iterator[None]:
    """Keras wraps an error from inside `call` in a dump of the call's arguments."""
    was_filtering = keras.config.is_traceback_filtering_enabled()
    keras.config.disable_traceback_filtering()
    try:
        yield
    finally:
        if was_filtering:
            keras.config.enable_traceback_filtering()
