"""A package index on loopback that records what it is asked and can be made to misbehave."""

import base64
import hashlib
import html
import io
import json
import re
import tarfile
import threading
import zipfile
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote

from packaging.utils import canonicalize_name

from orchestrator.check.api import Question, check
from tests.support.wheels import make_wheel

LINUX = "manylinux_2_17_x86_64"


def native(python="cp312", platform=LINUX):
    return f"{python.rstrip('t')}-{python}-{platform}"


class LocalIndex:
    """`ranges` is True, False, or "from the start". `faults` are statuses to answer with first."""

    def __init__(self, folder):
        self.folder, self.root = folder, ""
        self.pages, self.blobs, self.requests, self.faults = {}, {}, [], []
        self.as_json, self.sidecars, self.ranges = True, True, True
        self.missing, self.login, self.sent = 404, None, 0

    @property
    def url(self):
        return f"{self.root}/simple/"

    def wheel(self, name, version="1.0", *tags, requires=(), yanked=False, **options):
        listing = {key: options.pop(key) for key in ("uploaded", "on") if key in options}
        python = options.pop("listed_python", options.get("requires_python"))
        files = options.pop("files", {f"{name}.py": ""})
        for tag in tags or ["py3-none-any"]:
            path = make_wheel(self.folder, name, version, tag, files, requires, **options)
            with zipfile.ZipFile(path) as wheel:
                member = next(n for n in wheel.namelist() if n.endswith("/METADATA"))
                self.blobs[f"/files/{path.name}.metadata"] = wheel.read(member)
            self._list(name, path.name, path.read_bytes(), yanked, python, **listing)
        return path

    def sdist(self, name, version="1.0", members=None, yanked=False, **listing):
        info = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        with tarfile.open(fileobj=(data := io.BytesIO()), mode="w:gz") as tar:
            for member, text in ({"PKG-INFO": info} | (members or {})).items():
                entry = tarfile.TarInfo(f"{name}-{version}/{member}")
                entry.size = len(text)
                tar.addfile(entry, io.BytesIO(text.encode()))
        self._list(name, f"{name}-{version}.tar.gz", data.getvalue(), yanked, None, **listing)

    def ask(self, *requirements, **options):
        """By default about 3.12 on Linux with glibc 2.28."""
        usual = {"pythons": ["3.12"], "platforms": ["manylinux_x86_64"], "glibc": "2.28"}
        return check(Question(requirements=requirements, **usual | {"indexes": self.url} | options))

    def one(self, *requirements, **options):
        [target] = self.ask(*requirements, **options).targets
        return target

    def _list(self, name, filename, data, yanked, python, uploaded=None, on="simple"):
        self.blobs[f"/files/{filename}"] = data
        self.pages.setdefault(f"/{on}/{canonicalize_name(name)}/", []).append(
            {
                "filename": filename,
                "url": "../" * (on.count("/") + 2) + f"files/{quote(filename)}",
                "hashes": {"sha256": hashlib.sha256(data).hexdigest()},
                "requires-python": python,
                "yanked": yanked,
                "upload-time": uploaded and f"{uploaded}T12:00:00Z",
            }
        )

    def answer(self, path, headers):
        self.requests.append((path, headers))
        expected = self.login and "Basic " + base64.b64encode(self.login.encode()).decode()
        if self.faults or (expected and headers.get("Authorization") != expected):
            return self.faults.pop(0) if self.faults else 401, {}, b""
        if path in self.pages:
            kind, body = self._page(self.pages[path])
            etag = f'"{hashlib.sha256(body).hexdigest()}"'
            if headers.get("If-None-Match") == etag:
                return 304, {"ETag": etag}, b""
            return 200, {"Content-Type": kind, "ETag": etag, "Cache-Control": "max-age=600"}, body
        if path == "/simple/":
            return 200, {}, b"<!DOCTYPE html>"
        if path not in self.blobs or (path.endswith(".metadata") and not self.sidecars):
            return self.missing, {}, b""
        return self._file(self.blobs[path], headers.get("Range"))

    def _file(self, data, span):
        if not (span and self.ranges):
            return 200, {}, data
        first, last = re.fullmatch(r"bytes=(\d*)-(\d+)", span).groups()
        if not first and self.ranges is not True:
            return 501, {}, b""
        start = int(first) if first else max(len(data) - int(last), 0)
        part = data[start : int(last) + 1 if first else None]
        return 206, {"Content-Range": f"bytes {start}-{start + len(part) - 1}/{len(data)}"}, part

    def _page(self, files):
        files = [{"core-metadata": self.sidecars and f["url"].endswith(".whl")} | f for f in files]
        if self.as_json:
            document = {"meta": {"api-version": "1.1"}, "name": "any", "files": files}
            return "application/vnd.pypi.simple.v1+json", json.dumps(document).encode()
        return "text/html", f"<!DOCTYPE html>{''.join(map(_link, files))}".encode()


def _link(file):
    data = {
        key: "true" if key == "core-metadata" else "" if file[key] is True else file[key]
        for key in ("requires-python", "yanked", "upload-time", "core-metadata")
        if file[key]
    }
    attributes = "".join(f' data-{key}="{html.escape(value)}"' for key, value in data.items())
    href = f"{file['url']}#sha256={file['hashes']['sha256']}"
    return f'<a href="{href}"{attributes}>{file["filename"]}</a><br>'


@contextmanager
def serving(folder, tls=None):
    index = LocalIndex(folder)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            # A proxy is sent the whole URL.
            path = re.sub("^http://[^/]+", "", unquote(self.path))
            status, headers, body = index.answer(path, self.headers)
            index.sent += len(body)
            with suppress(OSError):
                self.send_response(status)
                for name, value in (headers | {"Content-Length": len(body)}).items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(body if self.command == "GET" else b"")

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 64

    with Server(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        index.root = f"http{'s' * bool(tls)}://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield index
        server.shutdown()


def versions(target):
    return {package.name: str(package.version) for package in target.packages if package.version}


def reason(target, name):
    return next(package.reason for package in target.packages if package.name == name)
