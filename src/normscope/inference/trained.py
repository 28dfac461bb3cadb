"""`normscope.load`: a stored run's model, to call, predict with, score and export."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from normscope.config.checks import check_inputs
from normscope.config.components import locate, spec_of
from normscope.config.schema import Which
from normscope.config.tasks import chosen_task
from normscope.config.trust import allowing_changed_code, trusting
from normscope.data.accounting import Account, taking_account
from normscope.data.batches import stacked
from normscope.data.strings import STRING, as_texts
from normscope.errors import UserError, some_of
from normscope.files import local_path, write_json
from normscope.inference.draws import over_draws, with_draws
from normscope.inference.evaluation import evaluate
from normscope.inference.export import export
from normscope.inference.keras_file import export_keras_file
from normscope.inference.prediction_files import write_predictions
from normscope.inference.stored import ORIGIN_FILE, Weights, config_for_use, origin
from normscope.interface import Array, Arrays, Tensor, Tensors
from normscope.measuring.output_tracker import layer_end_points
from normscope.measuring.recorder import record
from normscope.patterns import matches
from normscope.runs.checkpoints import chosen_checkpoint
from normscope.runs.directory import RunDirectory
from normscope.runtime.devices import Devices, as_tensor, as_tensors
from normscope.runtime.network import Network
from normscope.runtime.restoring import apart, restored_network, source_encoder, stored_data
from normscope.serving.plain_predictor import PlainPredictor
from normscope.serving.predictor import Prediction, PredictionRequest, Predictor, Source

PathLike = str | os.PathLike[str]

_BATCH_SIZES = (1, 4, 16)  # A batch is filled up to one of these, since each size is traced once.
_FILE_ENDINGS = (".txt", ".npz", ".npy", ".csv", ".tsv", ".json", ".jsonl", ".parquet", "/")


class TrainedModel:
    """`model` is the Keras layer. Loading changes no seed, thread count or precision policy."""

    def __init__(
        self,
        run: PathLike,
        *,
        checkpoint: Which = "best",
        weights: Weights = None,
        top: int = 5,
        trust: bool = False,
        allow_changed_code: bool = False,
    ) -> None:
        if top < 1:
            raise UserError(f"top is {top}, but should be 1 or more.")
        self.run = RunDirectory(local_path(run))
        self._weights, self._top, self._trust = weights, top, trust
        self._allow_changed_code = allow_changed_code
        with trusting(trust), allowing_changed_code(allow_changed_code):
            self.config = config_for_use(self.run, weights=weights)
            self._stored = stored_data(self.run)
            self._devices = Devices(self.config.hardware, owns_process=False)
            build = partial(self._build, chosen_checkpoint(self.run, checkpoint))
            self._network, self._encoders = apart(self.config.hardware.precision, build)
        self.step = self._network.trained_steps
        self.model: keras.Layer = self._network.model
        self.account = Account()  # Of the files that the last prediction was given.
        self._functions: dict[tuple[str, ...], Any] = {}  # By the end points that they give.

    def __call__(self, batch: Mapping[str, Any]) -> Arrays:
        """The model's own outputs for a batch like those of training."""
        outputs, _ = self.forward({key: as_tensor(values) for key, values in batch.items()})
        return {name: value.numpy() for name, value in outputs.items()}

    def predict(
        self,
        *inputs: PathLike | Array | Sequence[Any] | Mapping[str, Any],
        question: str | Sequence[str] = (),
        end_points: str | Sequence[str] = (),
        intrinsics: Sequence[float] | PathLike = (),
        field_of_view: float | None = None,
        skip_bad_images: bool = False,
        output: PathLike | None = None,
        support: PathLike | None = None,
        bit_depth: int | None = None,
        refine: bool = True,
    ) -> list[Prediction]:
        """`inputs` are files, folders, arrays, lists of texts or dicts. `output` is a folder."""
        if any(layout["dtype"] == STRING for layout in self._stored["batch"].values()):
            inputs = tuple(np.array(x, object) if _are_texts(x) else x for x in inputs)
        listed = [x for given in inputs for x in _listed(given)]
        sources = [_as_source(x) for x in listed if not isinstance(x, Mapping)]
        request = PredictionRequest(
            sources,
            _listed(question),
            local_path(intrinsics)
            if isinstance(intrinsics, str | os.PathLike)
            else list(intrinsics),
            field_of_view,
            skip_bad_images,
            None if support is None else local_path(support),
            bit_depth,
            [x for x in listed if isinstance(x, Mapping)],
            refine,
        )
        predictions = list(self.stream(request, _listed(end_points)))
        if output is not None:
            source = origin(self.config, self.step)
            write_predictions(local_path(output), self.predictor, predictions, self.account, source)
        return predictions

    def evaluate(self, *overrides: str, split: str = "test") -> dict[str, float]:
        """`overrides` are those of `normscope evaluate`, such as "data.root=other"."""
        with trusting(self._trust), allowing_changed_code(self._allow_changed_code):
            config = config_for_use(self.run, overrides, self._weights)
            check_inputs(config, with_model_files=False)
            arguments = (self.run, config, split, self.step, self._devices)
            precision = self.config.hardware.precision
            return apart(precision, lambda: evaluate(*arguments)).summary.scalars

    def export(self, path: PathLike) -> Path:
        """Writes a SavedModel into a new folder, and a .keras file where the model allows."""
        networks = (self._network, *self._encoders)
        variables = [v.value for network in networks for v in network.model.variables]
        variables += [state.value for network in networks for state in network.seed_states]
        variables += [scale.value for scale in self._network.variational.scales.values()]
        layers = (self.model, *self._network.layers.values())  # Their `call` may update metrics.
        variables += [v.value for layer in layers for v in layer.metrics_variables]

        def values_of(batch: Tensors) -> Tensors:
            values, _, drawn = self._values((), batch, None)
            return values | drawn

        folder = export(local_path(path), values_of, variables, self.predictor)
        as_keras = partial(
            export_keras_file,
            folder,
            self._network,
            as_tensors(self._network.example),
            self._stored["assets"],
        )
        apart(self.config.hardware.precision, as_keras)
        write_json(folder / ORIGIN_FILE, origin(self.config, self.step))
        return folder

    @cached_property
    def predictor(self) -> Predictor:
        """The first of the model's `spec.predictors` that fits the run's data."""
        config, stored = self.config, self._stored
        spec, task = spec_of(config.model), chosen_task(config.data, config.choices["data"])
        for name in spec.predictors:
            kind = locate("model.spec.predictors", name)
            if not (isinstance(kind, type) and issubclass(kind, Predictor)):
                raise UserError(f"model.spec.predictors holds {name}, not a Predictor class.")
            if kind.fits(stored, task):
                return kind(config.data, stored, self._top, task)
        return PlainPredictor(config.data, stored, self._top, spec.generate_takes or spec.takes)

    def forward(self, batch: Tensors) -> tuple[Tensors, Tensors]:
        """The outputs and the end points."""
        return self._forward(batch, nullcontext())

    def stream(
        self, request: PredictionRequest, end_points: Sequence[str] = ()
    ) -> Iterator[Prediction]:
        """Checks all of the request at once, and then holds one batch at a time."""
        predictor = self.predictor
        for name in ("questions", "intrinsics", "field_of_view", "support", "dicts"):
            if getattr(request, name) and name not in predictor.takes:
                raise UserError(f"model={self.config.choices['model']} has no use for {name}.")
        if request.bit_depth is None:
            request = replace(request, bit_depth=self.config.data.get("bit_depth"))
        elif not 1 <= request.bit_depth <= 32:
            raise UserError(f"The bit depth is {request.bit_depth}, but should be from 1 to 32.")
        with taking_account() as account:
            examples = predictor.examples(request)
        account.report()
        self.account = account
        if not examples:
            raise UserError("There is nothing to predict for. Give files or folders.")

        wanted = tuple(end_points)
        if wanted not in self._functions:
            self._functions[wanted] = tf.function(partial(self._values, wanted), autograph=False)
        run = self._functions[wanted]

        def predict(start: int) -> list[Prediction]:
            some = examples[start : start + _BATCH_SIZES[-1]]
            loaded = [example.load() for example in some]
            size = next(size for size in _BATCH_SIZES if size >= len(some))
            loaded += loaded[-1:] * (size - len(some))
            batch = {key: tf.constant(values) for key, values in stacked(loaded).items()}
            rows = tf.constant(np.arange(start, start + size, dtype=np.int32))
            parts = tf.nest.map_structure(_on_host, run(batch, rows))
            predictions = []
            for row, example in enumerate(some):
                own, kept, drawn = ({k: v[row] for k, v in part.items()} for part in parts)
                fields = example.fields | with_draws(predictor.fields(example, own), own, drawn)
                predictions.append(Prediction(example, own, fields, kept, drawn))
            return predictions

        first, starts = predict(0), range(_BATCH_SIZES[-1], len(examples), _BATCH_SIZES[-1])
        predictions = chain(first, chain.from_iterable(map(predict, starts)))
        return predictor.refined(examples, predictions) if request.refine else predictions

    def _values(
        self, end_points: Sequence[str], batch: Tensors, rows: Tensor
    ) -> tuple[Tensors, Tensors, Tensors]:
        """The predictor's values, the end points that match these patterns, and `over_draws`."""
        predictor, variational = self.predictor, self._network.variational
        of_layers: Tensors = {}
        observing = layer_end_points(self.model, of_layers) if end_points else nullcontext()
        with self._network.running(batch, training=False, rows=rows):
            outputs, marked = self._forward(batch, observing)
            values = predictor.values(outputs, marked)
            drawn = over_draws(
                variational,
                lambda: predictor.values(*self.forward(batch)),
                values,
                predictor.first_ranked,
            )
        every = marked | {name: tensor for name, tensor in of_layers.items() if name not in marked}
        return values, _chosen(every, end_points), drawn

    def _forward(
        self, batch: Tensors, observing: AbstractContextManager[None]
    ) -> tuple[Tensors, Tensors]:
        """With only what `generate` takes, the model itself is not called."""
        if self._encoders and "representation" not in batch:
            batch = {"representation": self._represent(batch)}
        spec, outputs = spec_of(self.config.model), {}
        found: dict[str, Tensors] = {"end_points": {}}
        if not spec.generate_takes or all(batch.keys() & take.split("|") for take in spec.takes):
            with record("end_points") as found, observing:
                outputs = self._network(batch, training=False)
        return outputs | self._network.generate(batch), found["end_points"]

    def _build(self, which: Which) -> tuple[Network, list[Network]]:
        network = restored_network(self.run, self.config, self._devices, which)
        paths = self.config.data.get(spec_of(self.config.data).source_runs or "") or ()
        sources = [source_encoder(Path(path), self._devices) for path in paths]
        keys = [encoder.key for _, encoder in sources]
        if keys != self._stored["assets"].get("encoders", keys):
            raise UserError(
                f"The runs that {self.run.path} transfers from have changed since it was trained."
            )
        return network, [source for source, _ in sources]

    def _represent(self, batch: Tensors) -> Any:
        def encode(images: Any) -> Any:
            parts = [encoder.model.encode(images) for encoder in self._encoders]
            return tf.cast(tf.concat(parts, axis=-1), tf.float32)

        if "image" in batch:
            return encode(batch["image"])
        return tf.stack([encode(images) for images in tf.unstack(batch["images"], axis=1)], axis=1)


load = TrainedModel


def _chosen(found: Tensors, patterns: Sequence[str]) -> Tensors:
    found = {name: value for name, value in found.items() if value.dtype != tf.string}
    for pattern in patterns:
        if not any(matches(name, [pattern]) for name in found):
            raise UserError(
                f"No end point matches {pattern!r}. The model has: {some_of(found, 60) or 'none'}."
            )
    chosen = {name: value for name, value in found.items() if matches(name, patterns)}
    return {k: tf.cast(v, tf.float32) if v.dtype.is_floating else v for k, v in chosen.items()}


def _on_host(tensor: Any) -> Any:
    if tensor.dtype == tf.string:
        return as_texts(tensor.numpy()).tolist()
    return tensor.numpy()


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _are_texts(given: Any) -> bool:
    """A list of strings holds texts, unless each ends as the name of a file of examples does."""
    if not isinstance(given, list | tuple):
        return False
    strings = tf.nest.flatten(given)
    names_files = all(isinstance(x, str) and x.lower().endswith(_FILE_ENDINGS) for x in given)
    return all(isinstance(x, str | bytes) for x in strings) and not names_files


def _as_source(given: Any) -> Source:
    return local_path(given) if isinstance(given, str | os.PathLike) else np.asarray(given)
