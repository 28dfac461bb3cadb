"""TensorBoard's Layers tab. It serves the report's page, with data from the run directories."""

import json
import logging
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from tensorboard.plugins import base_plugin
from werkzeug import Request, Response

from normscope.errors import UserError
from normscope.files import is_url, local_path
from normscope.review import page_html
from normscope.review.run_cache import RunCache

log = logging.getLogger(__name__)

# TensorBoard runs this module in a frame of its own, which then becomes the page.
_ENTRY = 'export function render() { location.replace(new URL("page", import.meta.url)); }'
_POLICY = "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data: blob:"
_SCRIPT, _JSON = "text/javascript", "application/json"


class LayersLoader(base_plugin.TBLoader):
    """The entry point. Without `paths`, the runs are those below TensorBoard's log folders."""

    def __init__(self, paths: Sequence[Path] = ()) -> None:
        self._paths = paths

    def load(self, context: Any) -> "LayersPlugin":
        runs = RunCache(self._paths or _log_folders(context.flags))
        threading.Thread(target=runs.overview, daemon=True).start()  # Ahead of the browser.
        return LayersPlugin(runs)


class LayersPlugin(base_plugin.TBPlugin):
    plugin_name = "normscope"

    def __init__(self, runs: RunCache) -> None:
        self._runs = runs

    def is_active(self) -> bool:
        return bool(self._runs.find())

    def frontend_metadata(self) -> Any:
        return base_plugin.FrontendMetadata(es_module_path="/index.js", tab_name="Layers")

    def get_plugin_apps(self) -> dict[str, Any]:
        return {
            "/index.js": _route(_SCRIPT, lambda request: _ENTRY),
            "/page": _route("text/html", lambda request: page_html.tab_page()),
            "/page.js": _route(_SCRIPT, lambda request: page_html.page_script()),
            "/plotly.js": _route(_SCRIPT, lambda request: page_html.plotly_script()),
            "/overview": _route(_JSON, self._overview),
            "/details": _json_route(self._runs.details),
            "/answer": _json_route(lambda body: self._runs.answer(**body)),
        }

    def _overview(self, request: Request) -> str:
        overview = self._runs.overview()
        is_known = request.args.get("version") == overview["version"]
        return json.dumps(None if is_known else overview, allow_nan=False)


def _json_route(answer: Callable[[Any], Any]) -> Any:
    def content(request: Request) -> str:
        return json.dumps(answer(request.get_json(force=True)), allow_nan=False)

    return _route(_JSON, content)


def _route(kind: str, content: Callable[[Request], str]) -> Any:
    @Request.application
    def respond(request: Request) -> Response:
        headers = {
            "Content-Security-Policy": _POLICY,
            "X-Content-Type-Options": "nosniff",
            "Cache-Control": "no-cache",
        }
        response = Response(content(request), mimetype=kind, headers=headers)
        response.add_etag()  # So that the browser keeps plotly, and what it compiled of it.
        return response.make_conditional(request)

    return respond


def _log_folders(flags: Any) -> list[Path]:
    """`--logdir_spec` is `name:path,name:path`. A run's own `tensorboard/` stands for the run."""
    parts = flags.logdir_spec.split(",")
    named = [p if is_url(p) or p.startswith("/") else p.split(":", 1)[-1] for p in parts]
    folders = []
    for text in filter(None, [flags.logdir, *named]):
        try:
            folders.append(local_path(text, "The log folder").absolute())
        except UserError as error:  # TensorBoard's own tabs can read it.
            log.warning("The Layers tab leaves out a folder. %s", error)
    return [path.parent if (path.parent / "run.json").is_file() else path for path in folders]
