"""The one loop: build, restore, step, log, evaluate, save, test."""

import copy
import logging
from contextlib import closing
from dataclasses import dataclass, field
from functools import cached_property

from normscope.config.checks import check_batch_divides
from normscope.config.cluster import required_server_cluster
from normscope.config.schema import Config
from normscope.config.trust import foreign_code
from normscope.data.accounting import taking_account
from normscope.data.batches import Batches
from normscope.data.strings import holds_strings
from normscope.diagnosis.live import LiveDiagnosis
from normscope.loggers.console import Console
from normscope.loggers.run_logger import SCORING_EXAMPLES, RunLogger
from normscope.measuring.probe_batch import needs_probe_batch
from normscope.review.figures.dashboard_views import draw_layer_views
from normscope.runs import checkpoints
from normscope.runs.directory import SUCCESSES, RunDirectory, Status
from normscope.runs.faults import keep_fault
from normscope.runs.progress import Progress
from normscope.runtime.arrays import load_stored, non_finite_names, read_arrays
from normscope.runtime.code_check import SAMPLE_SIZE, CodeCheck
from normscope.runtime.devices import Devices
from normscope.runtime.evaluator import Evaluator
from normscope.runtime.freezing import offer_frozen_encoders
from normscope.runtime.lookups import lookup_arrays
from normscope.runtime.restoring import check_code, describe_data, example_batch, sample_batch
from normscope.stop_requests import StopRequest, stop_requests
from normscope.training import compiled_optimizer, setup
from normscope.training.divergence.locate import locate_fault
from normscope.training.divergence.rewind import (
    Snapshot,
    first_failed_step,
    steps_between_snapshots,
)
from normscope.training.example_search import ExampleSearch
from normscope.training.first_batches import FirstBatches
from normscope.training.geometry import Geometry
from normscope.training.learning_rates import LearningRates
from normscope.training.servers.coordinator import Coordinator
from normscope.training.servers.step import ServerStep
from normscope.training.step import TrainStep
from normscope.training.stepper import Stepper
from normscope.training.timetable import Timetable
from normscope.training.validation import Validation, is_out_of_patience
from normscope.training.vocabularies import vocabulary_checksums
from normscope.training.warm_start import warm_start
from normscope.training.width import scale_to_width

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Outcome:
    status: Status
    signal_number: int | None = None
    metrics: dict[str, float] = field(default_factory=dict)


class Job:
    """Trains `config` into `run`, which is None on workers other than the chief.

    `earlier` is the run to continue; for the chief that is `run` itself. The job's whole state is
    `variables` and `progress`. `load_state` restores it, and `_save` writes it. The best weights
    so far are those of an earlier checkpoint, and `Validation` keeps a copy for the test.
    """

    def __init__(
        self, config: Config, run: RunDirectory | None, earlier: RunDirectory | None = None
    ) -> None:
        self.config, self._directory, self._earlier = config, run, earlier
        self._console = Console(quiet=run is None)
        coordinator = None
        if config.hardware.devices == "parameter_server":
            coordinator = Coordinator(required_server_cluster(), config.hardware)
        self.devices = devices = Devices(config.hardware)
        check_batch_divides(config, devices.replicas)
        if not (earlier and earlier.data()):
            setup.resolve_pretrained(config)
        self._asked = None if earlier and earlier.data() else config.model_dump()
        with taking_account() as self._account:
            self.data, self._split_record = setup.open_data(config, earlier, devices)
        self._example = example_batch(self.data)
        has_strings = any(map(holds_strings, self._example.values()))
        checks_code = run and (has_strings or foreign_code([config.model, config.loss]))
        sample = sample_batch(self.data, SAMPLE_SIZE) if checks_code else None
        self._sizes = setup.sizes_of(config, self.data)
        self._checkpoint = setup.checkpoint_to_resume(earlier) if earlier else None
        self.network = setup.open_network(
            config, self._sizes, self._example, devices, self._checkpoint
        )
        self._lookups = lookup_arrays(self.network)
        if not earlier:
            setup.refuse_untrained_variables(self.network)
            setup.refuse_unread_weights(config, self._example)
            ends = self.network.ends.items()
            self.data.check_activations({k: end.functions[-1] for k, end in ends if end.functions})
        self._from_compile = compiled_optimizer.adopt(config, self.network)
        if not (earlier and earlier.data()):
            config.loss |= self.network.loss.settled()
        devices.xla = setup.wants_xla(config, self.network, devices)
        self._scaling = scale_to_width(self.network) if config.optimizer.base_model else None
        if self._checkpoint is None:
            self._load_initial_weights()  # Before the optimizer and the averages copy them.
        self.step = TrainStep(config, self.network, devices)
        compiled_optimizer.continue_saved(self.network, self.step.updater)
        self._on_servers = ServerStep(self.step, coordinator) if coordinator else None
        self.evaluator = Evaluator(self.network, self.step.objective, self.data, devices)
        self._validation = Validation(self.evaluator, self.step, self._console)
        self._code_check = CodeCheck(self.network, self.step.objective, sample) if sample else None
        self._rates = LearningRates(self.network, self.step.updater)
        self.variables = self.step.updater.state()  # Weights, averages, optimizer, loss scale.
        self.progress = Progress()

    @cached_property
    def batches(self) -> Batches:
        """Made on first use, because `load_state` may give the data other splits."""
        return setup.open_batches(self.config, self.data, self.devices)

    @cached_property
    def _search(self) -> ExampleSearch | None:
        run = self._directory
        return ExampleSearch(self.step, self.data, self.batches, run) if run else None

    def run(self) -> Outcome:
        config, data = self.config, self.data
        self.load_state()
        if "validation" in data.splits:
            self._validation.check_monitor()
        if self._on_servers:
            self._on_servers.start(self.batches.at(1)[0])
        first_step_records = self._timetable.at(self.progress.step + 1).record
        graph = self.step.graph_def(self.batches.at(1), recording=first_step_records)
        self._console.opening(config, self.devices.describe(), data, self._directory)
        if self._from_compile:
            self._console.say(self._from_compile)
        if self._scaling:
            self._console.say(self._scaling.describe(is_start=not self.progress.step))
        if count := len(self.batches.left_out):
            self._console.say(
                f"trainer.leave_out leaves out {count:,} of the {len(data.splits['train']):,} "
                "training examples."
            )
        self._console.model_summary(self.network.weights, self.network.trainable, graph)
        description = describe_data(self._sizes, data.assets(), self._example, data.skipped_files)
        description["fingerprint"] = data.fingerprint  # In case run.json is lost.
        if not data.is_generated:
            description["account"] = self._account.as_json()
            if self._directory:
                self._account.report()
        with (
            stop_requests() as request,
            RunLogger(config, self._directory, self._console) as logger,
        ):
            if self._directory:
                checkpoints.set_aside_after(self._directory.checkpoints, self.progress.step)
                if self._split_record:
                    self._split_record.write(self._directory.splits_path)
                if self._asked:
                    self._directory.write_settled(self._asked, config.model_dump())
            logger.examples_at = self.batches.examples_after
            logger.is_data_public = data.is_generated or data.is_public
            logger.begin(self.progress, data.fingerprint, description, graph)
            has_validation = "validation" in data.splits
            logger.write_state(
                self.progress, planned_steps=self.total_steps, has_validation=has_validation
            )
            self._task = FirstBatches(self.step, self.batches)
            held_out, is_later = data.splits.get("validation"), data.is_split_in_time
            logger.write_task(lambda: self._task.describe(held_out, is_later=is_later))
            diagnosis = LiveDiagnosis(self._directory, logger, draw_layer_views)
            with setup.naming_automatic_xla(config, self.devices):
                status = self._train(logger, diagnosis, request)
            is_early = self.progress.step < self.total_steps
            has_ended = status in SUCCESSES and (
                not is_early or is_out_of_patience(config.trainer, self.progress)
            )
            if has_ended and is_early:
                self._console.say(
                    f"Stopped early: {config.trainer.monitor} did not improve in "
                    f"{config.trainer.patience} evaluations."
                )
            if status == "finished" and "test" in data.splits:
                self._validation.test(logger, self.progress)
            if status == "stopped":
                logger.write_state(self.progress, reached_end=has_ended)
            if has_ended and self._search:
                with logger.warning_on_failure(SCORING_EXAMPLES):
                    self._search.rank(self.progress, self._validation.best_weights)
            logger.write_skipped(data.skipped_later)
            logger.finish(self.progress, status, diagnosis.conclude)
        return Outcome(status, request.signal_number, logger.metrics)

    def load_state(self) -> None:
        """Restores the checkpoint, if there is one, and settles what depends on the state."""
        checkpoint, self._checkpoint = self._checkpoint, None
        if checkpoint:
            load_stored(self.variables, checkpoint.arrays, checkpoint.path)
            self.progress = checkpoint.progress
        self.network.finish_loading()
        run, network = self._earlier, self.network
        if run and checkpoint and check_code(run, checkpoint, network, ema=False, with_loss=True):
            self.progress.forget_evaluations()  # They scored another model.
        self.devices.require_agreement(self.progress.step, "the step to start from")
        offer_frozen_encoders(self.network, self.data)
        trainer, done = self.config.trainer, self.progress.step
        self.batches.continue_from(done, self.progress.stream_position)
        self.total_steps = setup.planned_steps(trainer, self.data, self.batches, done)
        check_every = steps_between_snapshots(self.variables)
        self._timetable = Timetable(self.config, self.total_steps, check_every)
        if self._timetable.last > done:
            self.progress.forget_closing_evaluation()
        if self._earlier:
            self._validation.load_best_weights(self._earlier, self.progress)

    def _train(self, logger: RunLogger, diagnosis: LiveDiagnosis, request: StopRequest) -> Status:
        trainer, progress, last = self.config.trainer, self.progress, self._timetable.last
        last_finite, geometry = self._snapshot(), None
        if self._directory and needs_probe_batch(self.config.collections) and progress.step < last:
            geometry = Geometry(self.step, self.batches, self._directory, progress.step, logger)
        stepper = Stepper(
            step=self.step,
            on_servers=self._on_servers,
            batches=self.batches,
            timetable=self._timetable,
            rate_at=self._learning_rate,
            progress=progress,
            request=request,
        )
        profile_folder = self._directory.tensorboard if self._directory else None
        with (
            closing(self._console.progress(progress.step, last, trainer)) as bar,
            closing(stepper.run(bar, profile_folder)) as steps,
        ):
            for shards, result in steps:
                step, due = progress.step, self._timetable.at(progress.step)

                # Log.
                if due.record and self._directory:
                    with logger.describing_the_task():
                        result.summary.scalars.update(
                            self._task.scores(step, shards, result.losses)
                        )
                if due.record and geometry:
                    if self._on_servers:
                        self._on_servers.fetch()
                    result.summary.scalars.update(geometry.measure())
                if step == 1 and self._directory:
                    self.step.measurers[True].warn_of_idle_patterns()
                    logger.write_layer_order(self.step.layer_order())
                if due.log:
                    logger.add(step, result.summary)

                # Find the examples behind a jump, while there are weights from before it.
                for jump in stepper.jumps.take():
                    if self._search:
                        with logger.warning_on_failure(SCORING_EXAMPLES):
                            if self._on_servers:
                                self._on_servers.fetch()
                            self._search.blame_jump(jump, last_finite, step)

                # Check that the state is finite, before anything is made of it.
                if due.check or result.stop or result.diverged:
                    snapshot = self._snapshot()
                    if result.diverged or non_finite_names(snapshot.arrays):
                        steps.close()  # The search for the fault loads batches itself.
                        bar.close()
                        logger.add(step, result.summary)  # Even if it was not due.
                        self._explain_divergence(logger, last_finite)
                        return "diverged"
                    last_finite = snapshot
                if due.look and self._search:
                    with logger.warning_on_failure(SCORING_EXAMPLES):
                        self._search.look_early(step)

                # Evaluate.
                is_best = False
                if due.evaluate and "validation" in self.data.splits:
                    with bar.paused():
                        is_best = self._validation.validate(logger, progress)

                # Save.
                logger.flush()
                if due.save or is_best or result.stop or is_out_of_patience(trainer, progress):
                    self._save(logger, self._snapshot())  # Validation has changed `progress`.

                # Diagnose.
                if (step == 1 or due.evaluate) and step < last:
                    diagnosis.update()
                if result.stop:
                    return "interrupted"
        return "stopped" if trainer.stop_at else "finished"

    def _load_initial_weights(self) -> None:
        self.network.load_pretrained()
        if self.config.init.checkpoint:
            source, report, notes = warm_start(self.network, self.data)
            self._console.load_report(f"Warm start from {source}", **vars(report))
            for note in notes:
                self._console.say(f"  {note}")

    def _learning_rate(self, step: int) -> float:
        return self._rates.at(step, self.total_steps)

    def _snapshot(self) -> Snapshot:
        if self._on_servers:
            self._on_servers.fetch()
        return Snapshot(read_arrays(self.variables), copy.copy(self.progress))

    def _save(self, logger: RunLogger, snapshot: Snapshot) -> None:
        if self._directory:
            logger.sync()  # No checkpoint is ever ahead of the log.
            arrays = snapshot.arrays | self._lookups | vocabulary_checksums(self.config, self.data)
            if self._code_check:
                arrays |= self._code_check(snapshot.arrays, snapshot.progress.step)
            checkpoints.write_checkpoint(self._directory.checkpoints, arrays, snapshot.progress)
            checkpoints.prune(self._directory.checkpoints, self.config.trainer.keep_checkpoints)
            logger.write_skipped(self.data.skipped_later)
            logger.write_state(snapshot.progress)

    def _explain_divergence(self, logger: RunLogger, last_finite: Snapshot) -> None:
        """Puts `last_finite` back into the variables, and takes the steps since then again."""
        last = self.progress.step
        log.error("Training is not finite at step %d. Looking for where it began.", last)
        if self._directory and not checkpoints.saved_steps(self._directory.checkpoints):
            self._save(logger, last_finite)
        with logger.warning_on_failure("Looking for the fault"):
            failed, lead_up = first_failed_step(
                self.step, self.batches, self._learning_rate, last_finite, last
            )
            logger.add_lead_up(lead_up)
            finding = locate_fault(self.step, failed) if failed else None
            if self._directory and self._search and failed and finding:
                keep_fault(self._directory, finding, failed)
                with logger.warning_on_failure(SCORING_EXAMPLES):
                    self._search.blame_fault(finding, failed)
