"""As much of the Hub, on loopback, as the real client needs to push and load one repository."""

import base64
import hashlib
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlparse


@contextmanager
def mock_hub(faults=None):
    """Yields its address, and the files of the repository me/repo by name.

    `faults` maps a part of a path to the status that it gets, or to None for a dropped connection.
    """
    files, branches, faults = {}, {"main"}, {} if faults is None else faults

    def revision():
        return hashlib.sha1(repr(files).encode()).hexdigest()

    class Handler(BaseHTTPRequestHandler):
        def log_message(self, *_):
            pass

        def reply(self, content, status=200, **headers):
            status = next((fault for part, fault in faults.items() if part in self.path), status)
            if status is None:
                return
            body = content if isinstance(content, bytes) else json.dumps(content).encode()
            self.send_response(status)
            for name, value in {"Content-Length": len(body), "X-Repo-Commit": revision(), **headers}.items():
                self.send_header(name.replace("_", "-"), str(value))
            self.end_headers()
            if self.command != "HEAD":
                self.wfile.write(body)

        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            if self.path == "/api/repos/create":
                self.reply({"url": f"{address}/me/repo"})
            elif "/branch/" in self.path:
                branches.add(self.path.rpartition("/")[2])
                self.reply({})
            elif "/preupload/" in self.path and self.path.rpartition("/")[2] not in branches:
                self.reply({}, 404, X_Error_Code="RevisionNotFound")
            elif "/preupload/" in self.path:
                listed = json.loads(body)["files"]
                self.reply({"files": [{**each, "uploadMode": "regular", "shouldIgnore": False} for each in listed]})
            elif "/commit/" in self.path:
                for line in map(json.loads, body.splitlines()):
                    if line["key"] == "file":
                        files[line["value"]["path"]] = base64.b64decode(line["value"]["content"])
                self.reply({"commitUrl": f"{address}/me/repo/commit/{revision()}", "commitOid": revision()})
            else:
                self.reply({})

        def do_GET(self):
            path = unquote(urlparse(self.path).path)
            name = path.partition("/resolve/")[2].partition("/")[2]
            if name in files:
                self.reply(files[name], ETag=f'"{hashlib.sha1(files[name]).hexdigest()}"')
            elif name or "additional_chat_templates" in path:
                self.reply({}, 404, X_Error_Code="EntryNotFound")
            elif "/tree/" in path:
                self.reply([{"type": "file", "path": name, "size": 1, "oid": "0"} for name in files])
            else:
                self.reply({"id": "me/repo", "sha": revision(), "siblings": [{"rfilename": name} for name in files]})

        do_HEAD = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        address = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield address, files
        finally:
            server.shutdown()
