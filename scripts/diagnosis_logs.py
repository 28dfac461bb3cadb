"""The logs of the corpus, thinned and stored, on which the rules are scored without training.

An archive has what the diagnosis reads of each run, and each program's result in results.json.
"""

import json
import re
import tarfile
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from corpus.program import REFUSED

from normscope.diagnosis.curves import Curves
from normscope.diagnosis.verdict import diagnose
from normscope.runs.directory import RunDirectory
from normscope.runs.examples import stored_examples
from normscope.runs.findings import Finding

LOGS = Path(__file__).parent / "corpus" / "logs"
_LOOKS = 8  # At a run while it is still going.
_DIGITS = (3, 5, 17)  # A run keeps the fewest that leave its findings as they are.
_STATE_KEYS = (
    "format",
    "status",
    "step",
    "result_step",
    "watched",
    "stopped_early",
    "error",
    "fault",
)

Results = dict[str, dict[str, Any]]  # By program: `cause`, `way`, the errors `healthy` and `bug`.


def findings_along_the_way(run: RunDirectory) -> list[Finding]:
    """At the end of a run, and what its user would have been told before."""
    curves = Curves(run.metrics_path)
    findings = diagnose(run, curves)
    for step in curves.steps[:: max(len(curves.steps) // _LOOKS, 1)]:
        findings += diagnose(run, curves.until(step), has_ended=False)
    return findings


def store(part: str, results: Results, folder: Path) -> None:
    LOGS.mkdir(exist_ok=True)
    with TemporaryDirectory() as scratch:
        root = Path(scratch)
        (root / "results.json").write_text(json.dumps(results, indent=1))
        for name, result in results.items():
            has_bug = result["cause"] and result["bug"] != REFUSED
            for twin in ("healthy", "bug") if has_bug else ("healthy",):
                _copy_thinned(folder / f"{name}.{twin}", root / f"{name}.{twin}")
        with tarfile.open(LOGS / f"{part}.tar.xz", "w:xz") as archive:
            for path in sorted(path for path in root.rglob("*") if path.is_file()):
                entry = tarfile.TarInfo(path.relative_to(root).as_posix())  # No owner, no date.
                entry.size = path.stat().st_size
                with path.open("rb") as file:
                    archive.addfile(entry, file)


def stored_parts() -> list[str]:
    return sorted(path.name.removesuffix(".tar.xz") for path in LOGS.glob("*.tar.xz"))


def unpack(part: str, folder: Path) -> Results:
    with tarfile.open(LOGS / f"{part}.tar.xz") as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)  # From Python 3.11.4.
        archive.extractall(folder)
    results: Results = json.loads((folder / "results.json").read_text())
    return results


def stored_results(part: str) -> Results:
    with TemporaryDirectory() as scratch:
        return unpack(part, Path(scratch))


def _copy_thinned(source: Path, target: Path) -> None:
    """Every row and tag stays, so that a new rule can be scored too. Only digits go."""
    target.mkdir()
    for pattern in ("task.json", "layers.json", "faults/*/fault.json"):
        for path in source.glob(pattern):
            copy = target / path.relative_to(source)
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(path.read_bytes())
    _copy_without_examples(source, target)
    state = json.loads((source / "run.json").read_text())
    kept = {key: state[key] for key in _STATE_KEYS if key in state}
    (target / "run.json").write_text(json.dumps(kept | {"metrics": {}}))
    without_paths = re.sub(r"(?m): /.*$", ": null", (source / "config.yaml").read_text())
    (target / "config.yaml").write_text(without_paths)
    rows = [json.loads(line) for line in (source / "metrics.jsonl").read_text().splitlines()]
    wanted = _verdicts(source)
    for digits in _DIGITS:
        rounded = [{tag: _rounded(value, digits) for tag, value in row.items()} for row in rows]
        (target / "metrics.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rounded))
        if _verdicts(target) == wanted:
            return
    raise RuntimeError(f"A copy of {source} gets other findings than the run itself.")


def _copy_without_examples(source: Path, target: Path) -> None:
    """The rules need only their number and their losses. The examples may be real data."""
    kept = stored_examples(RunDirectory(source))
    kept.suspects = {}
    for blame in kept.blames:
        blame.examples = []
    if kept.ranking:
        kept.ranking.examples = []
        kept.ranking.highest = [_rounded(loss, 4) for loss in kept.ranking.highest]
    if kept.blames or kept.ranking:
        (target / "examples.json").write_text(kept.model_dump_json())


def _rounded(value: Any, digits: int) -> Any:
    """A whole number may be a step, so it stays exact."""
    is_fraction = isinstance(value, float) and not value.is_integer()
    return float(f"{value:.{digits}g}") if is_fraction else value


def _verdicts(path: Path) -> list[tuple[Any, ...]]:
    findings = findings_along_the_way(RunDirectory(path))
    return [(f.kind, f.cause, f.where, f.step, f.primary) for f in findings]
