"""A folder as a read-only bucket on loopback. The emulator keeps objects in memory; these may be huge."""

import json
import re
import threading
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit

_OBJECTS = re.compile(r"/b/[^/]+/o(?:/(.+))?$")


class _Bucket(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def __init__(self, files: dict[str, Path], replies: list[int], *arguments):
        self.files, self.replies = files, replies
        super().__init__(*arguments)

    def log_message(self, *_):
        pass

    def do_GET(self):
        status, headers, body = self.answer()
        if isinstance(body, dict):
            headers, body = {"Content-Type": "application/json"}, json.dumps(body).encode()
        self.replies.append(len(body))
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def answer(self):
        url = urlsplit(self.path)
        query, found = dict(parse_qsl(url.query)), _OBJECTS.search(url.path)
        if bucket := re.search(r"/b/([^/]+)$", url.path):  # The client asks until it gets an answer.
            return 200, {}, {"name": bucket[1], "location": "US", "locationType": "multi-region"}
        if found and not found[1]:
            return 200, {}, self.listing(query)
        if not found or (name := unquote(found[1])) not in self.files:
            return 404, {}, {"error": {"code": 404, "message": "No such object."}}
        return self.download(self.files[name]) if query.get("alt") == "media" else (200, {}, self.item(name))

    def item(self, name):
        stat = self.files[name].stat()
        created = datetime.fromtimestamp(stat.st_mtime, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        return {"name": name, "size": str(stat.st_size), "generation": "1", "timeCreated": created}

    def listing(self, query):
        """Without `matchGlob`, which only a folder of TensorFlow's shards calls for."""
        prefix, rows = query.get("prefix", ""), set()
        for name in self.files:
            if name.startswith(prefix):
                head, slash, _ = name.removeprefix(prefix).partition("/")
                rows.add(prefix + head + slash if "delimiter" in query else name)
        start = int(query.get("pageToken", 0))
        end = start + min(1000, int(query.get("maxResults", 1000)))
        page = sorted(rows)[start:end]
        return {
            "items": [self.item(name) for name in page if name in self.files],
            "prefixes": [name for name in page if name not in self.files],
            **({"nextPageToken": str(end)} if end < len(rows) else {}),
        }

    def download(self, path):
        start, end = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
        with path.open("rb") as file:
            file.seek(start)
            body = file.read(end - start + 1)
        if not body:
            return 416, {}, {"error": {"code": 416, "message": "The range cannot be satisfied."}}
        return 206, {"Content-Range": f"bytes {start}-{start + len(body) - 1}/{path.stat().st_size}"}, body


@contextmanager
def bucket_of(folder: Path, prefix: str):
    """Gives the endpoint, and a list that gains the size of each reply's body."""
    files = {f"{prefix}/{path.relative_to(folder)}": path for path in folder.rglob("*") if path.is_file()}
    replies = []
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(_Bucket, files, replies)) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", replies
        finally:
            server.shutdown()
