"""A stand-in for the W&B service on loopback, which keeps the rows and the files that it gets."""

import gzip
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote


@contextmanager
def serving():
    """`files` has the run's own below `run/`, and those of artifacts below `artifact/`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Service) as server:
        server.rows, server.summary, server.files, server.bodies = [], {}, {}, []
        server.run_ids, server.committed, server.refuses_rows = set(), set(), False
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


class Service(BaseHTTPRequestHandler):
    def do_PUT(self):
        self.server.files[unquote(self.path[1:])] = self.body()
        self.reply({})

    def do_POST(self):
        request = json.loads(self.body())
        if not self.path.endswith("file_stream"):
            operation = re.search(r"(?:query|mutation) (\w+)", request["query"])[1]
            return self.reply({"data": self.answer(operation, request.get("variables") or {})})
        if self.server.refuses_rows:
            return self.reply({}, 503)
        files = request.get("files") or {}
        self.server.rows += map(json.loads, files.get("wandb-history.jsonl", {}).get("content", ()))
        for line in files.get("wandb-summary.json", {}).get("content", ()):
            self.server.summary |= json.loads(line)
        return self.reply({})

    def answer(self, operation, variables):
        given = variables.get("input")
        match operation:
            case "UpsertBucket":
                name = variables.get("name")
                self.server.run_ids |= {name} - {None}
                project = {"id": "p", "name": "normscope", "entity": {"id": "e", "name": "lab"}}
                return {"upsertBucket": {"bucket": {"id": "b", "name": name, "project": project}}}
            case "CreateRunFiles":
                files = [{"name": name} | self.upload(f"run/{name}") for name in variables["files"]]
                return {"createRunFiles": {"runID": "b", "uploadHeaders": [], "files": files}}
            case "CreateArtifact":
                artifact = {"id": given["clientID"], "state": "PENDING", "artifactSequence": {}}
                return {"createArtifact": {"artifact": artifact}}
            case "CreateArtifactManifest" | "UpdateArtifactManifest":
                manifest = {"id": "m", "file": {"id": "f"} | self.upload("manifest")}
                return {operation[0].lower() + operation[1:]: {"artifactManifest": manifest}}
            case "CreateArtifactFiles":
                edges = [
                    {"node": self.upload(f"artifact/{file['name']}") | {"artifact": {"id": "a"}}}
                    for file in given["artifactFiles"]
                ]
                return {"createArtifactFiles": {"files": {"edges": edges}}}
            case "CommitArtifact":
                self.server.committed.add(variables["artifactID"])
                return {"commitArtifact": {"artifact": {"id": variables["artifactID"]}}}
            case "ClientIDMapping":
                return {"clientIDMapping": {"serverID": variables["clientID"]}}
            case "ArtifactType":
                return {"project": None}
            case "RunResumeStatus":
                return {"model": {"bucket": None}}
        return {"viewer": {"id": "v", "entity": "lab", "username": "lab"}}

    def upload(self, path):
        address = f"http://127.0.0.1:{self.server.server_port}/{quote(path)}"
        return {"uploadUrl": address, "uploadHeaders": []}

    def body(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.bodies.append(gzip.decompress(body) if body[:2] == b"\x1f\x8b" else body)
        return self.server.bodies[-1]

    def reply(self, value, status=200):
        body = json.dumps(value).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass
