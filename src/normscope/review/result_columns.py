"""Which of the runs' results lead a table, and in which direction each is better."""

import re
from collections.abc import Sequence

from normscope.review.entries import RunEntry
from normscope.review.settings import ending_in, full_name, one_by_one, united
from normscope.review.tables import Column

MOST_LEADING = 6
_HIGHER_IS_BETTER = re.compile(
    r"acc|score|precision|recall|psnr|ssim|wups|(?<![a-z])(m?iou|auc|m?ap|f1|r2|a[123])(?![a-z])"
)


def result_columns(entries: Sequence[RunEntry], asked: Sequence[str]) -> list[Column]:
    """The `asked` results lead, or else those that the runs' own settings put first."""
    names = united(entry.metrics for entry in entries)
    headlines = united(entry.headline_metrics for entry in entries)
    leading = asked or [name for name in headlines if name in names][:MOST_LEADING]
    return [
        Column(name, "metric", name not in leading, higher_is_better(name, entries))
        for name in united([leading, names])
    ]


def results_named(typed: Sequence[str], entries: Sequence[RunEntry]) -> list[str]:
    """A result that is named twice is one result, and so one test."""
    names = united(entry.metrics for entry in entries)
    ends = united([one] if one in names else one_by_one([one]) for one in typed)
    return united([result_named(end, names, "--result")] for end in ends)


def result_named(end: str, names: Sequence[str], option: str) -> str:
    return full_name(end, tested_first(ending_in(end, names)) or names, option)


def tested_first(names: Sequence[str]) -> list[str]:
    """Of the results that `accuracy` could mean, it means the test's."""
    return [name for name in names if name.startswith("test/")] or list(names)


def higher_is_better(tag: str, entries: Sequence[RunEntry]) -> bool:
    """As the runs' `monitor_mode` says of this metric on any split, or else by its name."""
    metric = tag.partition("/")[2]
    for settings in (entry.settings for entry in entries):
        if str(settings.get("trainer.monitor")).partition("/")[2] == metric:
            return bool(settings.get("trainer.monitor_mode") == "max")
    return "loss" not in metric and bool(_HIGHER_IS_BETTER.search(metric.lower()))
