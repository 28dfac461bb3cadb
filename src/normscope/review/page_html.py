"""The page: as one file with everything inside, or as the tab that asks TensorBoard for data."""

import json
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import jinja2

from normscope import __version__
from normscope.errors import UserError
from normscope.review import page_data
from normscope.review.report import Report
from normscope.runs.directory import now

SIGNATURE = '<meta name="generator" content="normscope'
_PAGE = Path(__file__).with_name("page")
_SCRIPTS = (
    *("basics", "data", "view", "series", "charts", "heat_map"),
    *("filter", "table", "exports", "findings", "inside", "curves", "depth", "ranking", "two_runs"),
    "main",
)


def report_page(report: Report) -> str:
    budget = page_data.PICTURE_BYTES // len(report.runs)
    details = [
        {"blocks": page_data.blocks(run, run.curves), "samples": page_data.samples(run, budget)}
        for run in report.runs
    ]
    content = {"overview": page_data.overview(report), "details": details}
    content["comparisons"] = page_data.comparisons(report)
    # Without `<`, no text can end the script element.
    data = json.dumps(content, allow_nan=False).replace("<", "\\u003c")
    return _render(
        title=report.title, written=now(), data=data, plotly=plotly_script(), script=page_script()
    )


def tab_page() -> str:
    return _render(title="Layers")


def page_script() -> str:
    parts = ((_PAGE / f"{name}.js").read_text(encoding="utf-8") for name in _SCRIPTS)
    return "\n".join(['"use strict";', *parts])


def plotly_script() -> str:
    """Read from its package, whose Python side is slow to import and not needed."""
    spec = find_spec("plotly")
    if spec is None or spec.origin is None:
        raise UserError("The report needs plotly, which is not installed. Run scripts/setup.")
    return (Path(spec.origin).parent / "package_data" / "plotly.min.js").read_text(encoding="utf-8")


def _render(**values: Any) -> str:
    templates = jinja2.Environment(loader=jinja2.FileSystemLoader(_PAGE), autoescape=True)
    style = (_PAGE / "style.css").read_text(encoding="utf-8")
    return templates.get_template("page.html").render(version=__version__, style=style, **values)
