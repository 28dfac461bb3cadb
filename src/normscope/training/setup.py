"""What a job reads and checks before its first step: the data, the checkpoint and its length."""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from normscope.config.components import build, is_component, locate, model_file, spec_of
from normscope.config.schema import Config, TrainerConfig
from normscope.config.trust import foreign_code
from normscope.data.batches import Batches, TrainingBatches
from normscope.data.hub import pinned
from normscope.data.leaving_out import left_out_rows
from normscope.data.split_record import SplitRecord, keeping_splits
from normscope.data.streams import StreamBatches
from normscope.errors import UserError, some_of
from normscope.interface import Arrays, Consultant, DataSource, Loss, Resolves
from normscope.measuring.context import blank_context, within
from normscope.patterns import is_taken
from normscope.runs.checkpoints import (
    Checkpoint,
    checksum,
    find_checkpoint,
    last_good_checkpoint,
    saved_steps,
)
from normscope.runs.directory import RunDirectory
from normscope.runtime.devices import Devices
from normscope.runtime.lookups import beyond_xla, lookup_arrays, network_with_lookups, putting_back
from normscope.runtime.network import Network, unwrapping_user_errors
from normscope.runtime.recomputation import recomputing
from normscope.runtime.restoring import adopt_stored, build_data, example_batch
from normscope.runtime.stored_splits import splits_of
from normscope.training.recipe import follow_recipe
from normscope.training.warm_start import settle_assets, source_run

log = logging.getLogger(__name__)


def resolve_pretrained(config: Config) -> None:
    """Changes a new run's `config`, so that it says what was used and needs no files later."""
    sources: dict[str, str] = {}  # A branch may move between two requests.

    def pin(key: str, source: str) -> str:
        if source not in sources:
            sources[source] = pinned(key, source)
        return sources[source]

    for name, part in config.model.items():
        kind = locate(f"model.{name}._target_", part["_target_"]) if is_component(part) else None
        if isinstance(kind, Resolves):
            found = kind.resolved(part, partial(pin, f"model.{name}.weights"))
            part |= {key: value for key, value in found.items() if key in part}
    for key, rule in spec_of(config.data).rules.items():
        if rule.hub_model and config.data.get(key):
            config.data[key] = pin(f"data.{key}", config.data[key])


def open_data(
    config: Config, earlier: RunDirectory | None, devices: Devices
) -> tuple[DataSource, SplitRecord | None]:
    """With the vocabularies of the `earlier` run, or of the warm start if that asks for them."""
    record = SplitRecord.read(earlier.splits_path) if earlier else None
    restores = record is not None
    if not (earlier and earlier.data()):
        source = source_run(config.init) if config.init.checkpoint else None
        encoders = config.data.get(spec_of(config.data).source_runs or "") or ()
        sources = [*filter(None, [source]), *map(RunDirectory, encoders)]
        record, restores = SplitRecord.joined([splits_of(run, devices) for run in sources]), False
    consultant = None if earlier and earlier.data() else _consultant(config)
    if consultant and (key := spec_of(config.data).named_inputs) and not config.data[key]:
        with putting_back(None):
            config.data[key] = consultant.named_inputs()
    with keeping_splits(record, restores=restores) as keeper:
        data = build_data(config, devices)
    if data.stream and config.trainer.epochs:
        raise UserError("trainer.epochs is set, but a stream has no length. Set trainer.steps.")
    if not (data.stream or len(data.splits.get("train", ()))):
        raise UserError(f"data={config.choices['data']} has no training examples.")
    if config.trainer.patience and "validation" not in data.splits:
        raise UserError("trainer.patience needs a validation split, and this data has none.")
    if consultant and config.init.assets:  # The model is asked with the source's columns.
        settle_assets(config, data)
    follow_recipe(config, data)
    if consultant:
        with (
            putting_back(None),
            unwrapping_user_errors(),
            within(blank_context(config.seed, rows=2)),
            recomputing(lambda: 0, []),
        ):
            consultant.suit(data, partial(example_batch, data))
    if earlier and earlier.data():
        _check_fingerprint(config, data, earlier.state().get("fingerprint"))
        adopt_stored(data, earlier)
    elif config.init.checkpoint:
        settle_assets(config, data)
    data.add_to_account()
    devices.require_agreement(int(data.fingerprint.encode().hex()[:15], 16), "the data")
    return data, None if data.is_generated else keeper.record


def sizes_of(config: Config, data: DataSource) -> dict[str, Any]:
    """What the network is built from. The run stores it."""
    if config.variational.variables and "train" in data.splits:
        return data.sizes() | {"training_examples": len(data.splits["train"])}
    return data.sizes()


def open_network(
    config: Config,
    sizes: dict[str, Any],
    example: Arrays,
    devices: Devices,
    resumed: Checkpoint | None,
) -> Network:
    """Its lookup layers have the vocabularies of the `resumed` checkpoint, or of `init.assets`."""
    init, source = config.init, resumed
    if not resumed and init.checkpoint and init.assets:
        source = find_checkpoint(Path(init.checkpoint), init.which)
    network = network_with_lookups(
        config, sizes, example, devices, source, is_warm_start=not resumed
    )
    if arrays := lookup_arrays(network):
        devices.require_agreement(checksum(arrays), "the vocabularies of the lookup layers")
    return network


def refuse_unread_weights(config: Config, example: Arrays) -> None:
    takes = spec_of(config.loss).takes
    weights = [key for key in example if is_taken(key, ["sample_weight"])]
    if config.data.get("sample_weight") and weights and not is_taken(weights[0], takes):
        raise UserError(
            f"The data has sample weights, but loss={config.choices['loss']} does not take them. "
            'Apply batch["sample_weight"] in it and list that in its spec.takes, or set '
            "data.sample_weight=null."
        )


def refuse_untrained_variables(network: Network) -> None:
    """Only a loss that is a layer has its variables trained and saved."""
    loss = network.loss
    parts = [loss, *keras.tree.flatten(list(getattr(loss, "__dict__", {}).values()))]
    holders = (keras.Layer, keras.Variable, tf.Variable)
    if not network.loss_is_a_layer and any(isinstance(p, holders) and p.trainable for p in parts):
        raise UserError(
            f"{type(loss).__name__} holds trainable layers or variables, which would be neither "
            "trained nor saved. To train them, name a class in loss._target_ that derives from "
            "keras.Layer too. If they are meant to stay fixed, give them trainable=False."
        )


def wants_xla(config: Config, network: Network, devices: Devices) -> bool:
    """Unless the user has chosen: on a GPU, for the built-in models and losses, which are tested.

    Not with determinism, under which XLA's scatters, as for an embedding, may be very slow.
    """
    hardware = config.hardware
    if hardware.xla is not None:
        return hardware.xla
    if hardware.eager or hardware.deterministic or hardware.devices == "parameter_server":
        return False
    is_synchronized = devices.replicas > 1 and bool(network.batch_norms)
    is_foreign = foreign_code([config.model, config.loss]) or model_file(config.model)
    return devices.on_gpu and not (is_synchronized or is_foreign or beyond_xla(network))


@contextmanager
def naming_automatic_xla(config: Config, devices: Devices) -> Iterator[None]:
    """A user who never asked for XLA would not think of turning it off."""
    try:
        yield
    except tf.errors.OpError as error:
        if devices.xla and config.hardware.xla is None:
            error.add_note("XLA is on by default on a GPU. Try hardware.xla=false.")
        raise


def open_batches(config: Config, data: DataSource, devices: Devices) -> Batches:
    settings: dict[str, Any] = {
        "seed": config.seed,
        "batch_size": config.trainer.batch_size,
        "replicas": devices.replicas,
        "local_replicas": devices.local_replicas,
        "first_batch_only": config.trainer.overfit_batch,
        "left_out": left_out_rows(data, config.trainer.leave_out),
    }
    if not data.stream:
        return TrainingBatches(data.splits["train"], shuffle=config.trainer.shuffle, **settings)
    if not config.trainer.shuffle:
        raise UserError("trainer.shuffle is false, but a stream chooses its own order.")
    batches = StreamBatches(data.stream, **settings)
    if batches.position_after(1)["within"] is None:
        log.warning(
            "The training stream cannot go back to a position. A resumed run reads it from its "
            "beginning, and so differs from one that was never stopped."
        )
    return batches


def checkpoint_to_resume(run: RunDirectory) -> Checkpoint | None:
    """None restarts the run from its first step, which also drops its logs."""
    state = run.state()
    if state["step"] and state["status"] != "diverged" and not saved_steps(run.checkpoints):
        raise UserError(
            f"{run.checkpoints} is empty, but the run had reached step {state['step']}. Put its "
            "checkpoints back, or start a new run."
        )
    checkpoint = last_good_checkpoint(run.checkpoints)
    if checkpoint is None:
        log.info("The run has no checkpoint yet, so it starts from its first step.")
    elif checkpoint.missing_fields:
        missing = some_of(checkpoint.missing_fields)
        log.warning("%s does not record %s, so that starts afresh.", checkpoint.path, missing)
    return checkpoint


def planned_steps(trainer: TrainerConfig, data: DataSource, batches: Batches, done: int) -> int:
    """Leaving examples out does not shorten a run."""
    total = trainer.steps or 0
    if trainer.epochs:
        ahead = batches.examples_after(done) - done * trainer.batch_size  # Of another batch size.
        total = math.ceil((trainer.epochs * len(data.splits["train"]) - ahead) / trainer.batch_size)
    if total < done:
        raise UserError(f"trainer.steps comes to {total}, but the run is at step {done}.")
    if trainer.stop_at and trainer.stop_at < done:
        raise UserError(f"trainer.stop_at is {trainer.stop_at}, but the run is at step {done}.")
    return total


def _consultant(config: Config) -> Consultant | None:
    name = spec_of(config.model).consultant

    def build_loss(**sizes: Any) -> Loss:
        spec = spec_of(config.loss)
        wanted = {
            key: size for key, size in sizes.items() if key in spec.sizes + spec.optional_sizes
        }
        return build("loss", config.loss, **wanted)

    if name is None:
        return None
    return locate("model.spec.consultant", name)(config.model, config.loss, build_loss)


def _check_fingerprint(config: Config, data: DataSource, expected: str | None) -> None:
    if expected in (None, data.fingerprint):
        return
    if not data.is_generated:
        root = config.data.get("root")
        origin = f"data.root ({root})" if root else f"data={config.choices['data']}"
        raise UserError(
            f"{origin} holds other data than the run trained on: "
            f"its fingerprint is {data.fingerprint}, and the run's is {expected}."
        )
    log.warning(
        "The data that is generated here differs from the run's, as it does when another "
        "kind of CPU rounds differently. The run goes on, but not bit for bit."
    )
