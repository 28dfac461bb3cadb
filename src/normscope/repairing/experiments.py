"""The kinds of run that a repair starts: controls, trials and range tests."""

import shlex
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

from normscope.config.fields import flatten
from normscope.config.overrides import is_under, key_of, merged
from normscope.errors import UserError
from normscope.repairing import range_test
from normscope.repairing.changes import Change, Changes, overrides_of, with_change
from normscope.repairing.judge import LEAST_GAIN, Judge
from normscope.repairing.ledger import Ledger
from normscope.repairing.range_test import RangeTest
from normscope.repairing.trials import (
    TO_THE_END,
    Attempt,
    Start,
    TrialRunner,
    begin_alike,
    first_stop,
)
from normscope.runs.checkpoints import saved_steps
from normscope.runs.directory import RunDirectory
from normscope.runs.repairs import Purpose, Result, Trial

MOST_STEPS = 12  # Times the run's. Beyond them, no trial begins.

# What can be mended from a checkpoint on, because the weights were sound until the trouble began.
_LATE_CAUSES = ("learning_rate_high", "bad_example", "numerics")
_FOR_A_CHECKPOINT = (
    *("optimizer.learning_rate", "optimizer.groups", "optimizer.clip_global_norm"),
    *("optimizer.epsilon", "trainer.leave_out", "trainer.steps", "trainer.epochs"),
)
_SET_BY_A_RANGE_TEST = ("schedule", "trainer.steps", "trainer.epochs", "trainer.patience")


class Experiments:
    """`first` is the run to repair. `can_stand_in` says whether it may serve as the control."""

    def __init__(
        self,
        first: RunDirectory,
        runner: TrialRunner,
        judge: Judge,
        ledger: Ledger,
        *,
        eval_every: int,
        can_stand_in: bool,
    ) -> None:
        self._first, self._runner, self.judge, self._ledger = first, runner, judge, ledger
        self._can_stand_in, self.length = can_stand_in, ledger.repair.planned_steps
        self._short = first_stop(self.length, eval_every)
        # These are by the overrides of the changes.
        self._attempts: dict[frozenset[str], Attempt] = {}
        self._shortcuts: dict[frozenset[str], Start] = {}
        self._rates: dict[frozenset[str], float | None] = {}

    @property
    def trials_left(self) -> int:
        return self._ledger.trials_left

    def cost(self, further_steps: int = 0) -> float:
        """All steps so far, as a multiple of the run's. A tiny run counts as a range test."""
        return (self._ledger.repair.steps + further_steps) / max(self.length, range_test.STEPS)

    def has_tried(self, changes: Changes) -> bool:
        return frozenset(overrides_of(changes)) in self._attempts

    def control(self) -> Attempt:
        start = Start(self._first.path)
        control = Attempt((), start, self._first, TO_THE_END)
        self._can_stand_in = self._can_stand_in and self._begins_as_it_did()
        if not self._can_stand_in:
            control = self._attempt((), start, TO_THE_END, "control", "Nothing changes.")
            if not control.findings:
                self._refuse_if_failed(control)
        self.judge.choose_score(control)
        return control

    def begin(self, added: Changes, rival: Attempt) -> Attempt:
        """A short run, unless only the whole can show what is `added` to the rival's changes."""
        changes, new = reduce(with_change, added, rival.changes), added[0]
        is_late = new.onset > self._short / 2 or new.kind == "overfitting" or len(added) > 1
        stop = TO_THE_END if is_late or new.is_of_length else self._short
        start = self._start_for(changes, new, rival)
        purpose: Purpose = "remedy" if new.kind else "general"
        stop = stop if stop > start.step else TO_THE_END
        if added == (new,) and new.is_of_length and _can_go_on(rival):
            # That gives the same weights as beginning again.
            self._shortcuts[frozenset(overrides_of(changes))] = Start(rival.run.path, rival.step)
        reason = " ".join(change.sentence for change in added)
        return self._attempt(changes, start, stop, purpose, reason, rival)

    def without(self, others: Changes, dropped: Change, rival: Attempt) -> Attempt:
        if self.has_tried(others):
            return self._attempts[frozenset(overrides_of(others))]
        reason = f"Leave out {shlex.join(dropped.overrides)}."
        return self._attempt(others, Start(self._first.path), self._short, "without", reason, rival)

    def finish(self, attempt: Attempt, rival: Attempt) -> Attempt:
        if attempt.has_ended:
            return attempt
        record = self._ledger.records[attempt.run.path.name]
        purpose, reason = record.purpose, record.reason
        return self._attempt(attempt.changes, attempt.start, TO_THE_END, purpose, reason, rival)

    def gain_of_another_seed(self, attempt: Attempt, *, whole: bool) -> float:
        """The gain of another seed over the attempt's own, which may be negative."""
        seed = Change("", (f"seed={(self._first.config()['seed'] + 1) % 2**31}",))
        start, stop = Start(self._first.path), TO_THE_END if whole else self._short
        other = self._attempt((*attempt.changes, seed), start, stop, "control", "Another seed.")
        errors = self.judge.error(other), self.judge.rival_error(other, attempt)
        if not attempt.changes and self.judge.value(max(errors)) is not None:
            self._ledger.repair.seed_spread = abs(errors[0] - errors[1])
        return self.judge.gain(other, attempt)

    def range_test(self, attempt: Attempt) -> float | None:
        """The best rate for these settings. None also if no trial would be left to try it."""
        key = frozenset(
            text
            for text in overrides_of(attempt.changes)
            if not (is_under(key_of(text), _SET_BY_A_RANGE_TEST) or ".learning_rate=" in text)
        )
        if key not in self._rates and self.trials_left > 1:
            self._rates[key] = self.whole_range_test(attempt.run, sorted(key)).best_rate
        return self._rates.get(key)

    def whole_range_test(self, run: RunDirectory, changes: Sequence[str] = ()) -> RangeTest:
        overrides = merged(changes, range_test.range_test_overrides(flatten(run.config())))
        self._ledger.announce("range_test", "Search for a rate.", changes)
        tested = self._runner.run(Start(self._first.path), overrides, TO_THE_END)
        found = RangeTest.of(tested)
        failure = tested.state().get("error")
        self._ledger.note(
            Trial(
                directory=tested.path.name,
                purpose="range_test",
                reason="Search for a rate.",
                changes=list(changes),
                step=tested.state()["step"],
                result="failed" if failure else "measured",
                remark=failure or found.in_words,
            )
        )
        return found

    def _begins_as_it_did(self) -> bool:
        self._ledger.console.say("Checking that the run still begins as it did.", "dim")
        start = Start(self._first.path)
        again = Attempt((), start, self._runner.run(start, ["trainer.eval_batches=1"], 1), 1)
        self._refuse_if_failed(again)
        if not (are_alike := begin_alike(self._first, again.run)):
            self._ledger.repair.notes.append(
                "The run no longer begins as it did, as after an edit of its code or data. The "
                "trials are compared with a new control."
            )
        return are_alike

    def _refuse_if_failed(self, control: Attempt) -> None:
        if control.failure:
            raise UserError(
                f"{self._first.path} cannot be trained again, even without a change: "
                f"{control.failure}"
            )

    def _start_for(self, changes: Changes, new: Change, rival: Attempt) -> Start:
        """The checkpoint before a late onset, if all changes can begin there."""
        keys = {key for change in changes for key in change.keys}
        if not all(is_under(key, _FOR_A_CHECKPOINT) for key in keys) or not self._can_stand_in:
            return Start(self._first.path)
        if rival.changes or new.cause not in _LATE_CAUSES:
            return rival.start
        kept = saved_steps(self._first.checkpoints)
        sound = [step for step in kept if self.length / 4 <= step < new.onset]
        return Start(self._first.path, max(sound, default=0))

    def _attempt(
        self,
        changes: Changes,
        start: Start,
        stop: int,
        purpose: Purpose,
        reason: str,
        rival: Attempt | None = None,
    ) -> Attempt:
        overrides = overrides_of(changes)
        earlier = self._attempts.get(frozenset(overrides))
        if earlier and (earlier.has_ended or earlier.stop >= stop):
            return replace(earlier, changes=changes)
        if earlier:
            start = earlier.start
            self._ledger.console.say(f"  Training {shlex.join(overrides)} to the end.")
        else:
            self._ledger.announce(purpose, reason, overrides)
        taken = self._shortcuts.get(frozenset(overrides), start)
        attempt = Attempt(changes, start, self._runner.run(taken, overrides, stop), stop)
        self._attempts[frozenset(overrides)] = attempt
        judge = self.judge
        record = Trial(
            directory=attempt.run.path.name,
            purpose=purpose,
            reason=reason,
            changes=overrides,
            fork_step=taken.step,
            step=attempt.step,
            score=judge.value(judge.error(attempt)),
            rival=judge.value(judge.rival_error(attempt, rival)) if rival else None,
            result=self._result(attempt, rival),
            remark=attempt.failure or "",
        )
        self._ledger.note(record)
        return attempt

    def _result(self, attempt: Attempt, rival: Attempt | None) -> Result:
        if attempt.failure or attempt.has_diverged:
            return "failed" if attempt.failure else "diverged"
        if rival is None:
            return "measured"
        gain = self.judge.gain(attempt, rival)
        return "better" if gain > LEAST_GAIN else "worse" if gain < -LEAST_GAIN else "no better"


def _can_go_on(attempt: Attempt) -> bool:
    """Whether its rates do not depend on its length, and it has come to its last step."""
    config = attempt.run.config()
    is_constant = config["schedule"]["_target_"].endswith(".Constant")
    is_kept = attempt.step in saved_steps(attempt.run.checkpoints)
    return is_constant and is_kept and not (attempt.has_diverged or config["trainer"]["patience"])
