"""The page: as one file with everything inside, in a notebook, or as the tab in TensorBoard."""

import base64
import gzip
import html
import json
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import jinja2

from normscope import __version__
from normscope.errors import UserError
from normscope.review.page_data import curves, errors, overview, samples
from normscope.review.page_data.questions import QUESTIONS
from normscope.review.report import Report
from normscope.review.similarity import Similarity
from normscope.runs.directory import now

SIGNATURE = '<meta name="generator" content="normscope'
_PAGE = Path(__file__).with_name("page")
# By their ids, with their links at the top of the page.
_SECTIONS = {
    "findings": "",
    "runs": "Runs",
    "baseline": "Baseline",
    "against-setting": "Against a setting",
    "coordinates": "Coordinate check",
    "inside": "Inside a run",
    "curves": "Curves",
    "depth": "Depth",
    "ranking": "Two settings",
    "two-runs": "Two runs",
    "similarity": "Similarity",
    "errors": "Errors",
    "sample-predictions": "Samples",
}
# A notebook stores each page that it shows.
_INLINE_PICTURE_BYTES, _INLINE_CURVE_BYTES = 2_000_000, 8_000_000


def report_page(
    report: Report,
    picture_bytes: int = samples.PICTURE_BYTES,
    curve_bytes: int = curves.FILE_BYTES,
    *,
    view: dict[str, str] | None = None,
    similarity: Similarity | None = None,
) -> str:
    """The page opens with the choices in `view`, unless its address has some."""
    budget = picture_bytes // len(report.runs)
    by_run = curves.file_blocks(report.runs, curve_bytes)
    details = [
        {"blocks": blocks, "samples": samples.samples(run, budget)}
        for run, blocks in zip(report.runs, by_run, strict=True)
    ]
    content = {"overview": overview.overview(report), "details": details, "view": view or {}}
    content["answers"] = {name: question.held(report) for name, question in QUESTIONS.items()}
    content["worstPictures"] = [errors.worst_pictures(run, budget // 2) for run in report.runs]
    if similarity:
        content["similarity"] = similarity.as_dict()
    # Without `<`, no text can end the script element.
    data = json.dumps(content, allow_nan=False).replace("<", "\\u003c")
    return _render(
        title=report.title, written=now(), data=data, plotly=plotly_script(), script=page_script()
    )


def inline_page(report: Report) -> str:
    """A frame whose scripts cannot reach the notebook. Packing it saves three fifths."""
    page = report_page(report, _INLINE_PICTURE_BYTES, _INLINE_CURVE_BYTES).encode(errors="replace")
    packed = base64.b64encode(gzip.compress(page, compresslevel=6)).decode()
    unpacker = (_PAGE / "unpack.js").read_text(encoding="utf-8")
    document = f'<!doctype html><script data-page="{packed}">{unpacker}</script>'
    return (
        '<iframe title="normscope report" sandbox="allow-scripts allow-downloads" '
        'style="width: 100%; height: 720px; border: 0; resize: vertical" '
        f'srcdoc="{html.escape(document)}"></iframe>'
    )


def tab_page() -> str:
    return _render(title="Layers")


def page_script() -> str:
    """The scripts between the first and the last one only declare things, so any order will do."""
    first, last = _PAGE / "basics.js", _PAGE / "main.js"
    others = sorted(set(_PAGE.glob("*.js")) - {first, last, _PAGE / "unpack.js"})
    parts = (path.read_text(encoding="utf-8") for path in (first, *others, last))
    return "\n".join(['"use strict";', *parts])


def plotly_script() -> str:
    """Read from its package, whose Python side is slow to import and not needed."""
    spec = find_spec("plotly")
    if spec is None or spec.origin is None:
        raise UserError("The report needs plotly, which is not installed. Run scripts/setup.")
    return (Path(spec.origin).parent / "package_data" / "plotly.min.js").read_text(encoding="utf-8")


def _render(**values: Any) -> str:
    templates = jinja2.Environment(loader=jinja2.FileSystemLoader(_PAGE), autoescape=True)
    sheets = dict.fromkeys([_PAGE / "style.css", *sorted(_PAGE.glob("*.css"))])
    style = "\n".join(path.read_text(encoding="utf-8") for path in sheets)
    page = templates.get_template("page.html")
    return page.render(version=__version__, style=style, sections=_SECTIONS, **values)
