"""A loopback stand-in for GitHub's list of llama.cpp releases, which serves real programs."""

import hashlib
import io
import json
import tarfile
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

from layerdeck.engine.builds.choice import this_computer


def archive_name(tag, variant=""):
    here = this_computer()
    return (
        "-".join(filter(None, (f"llama-{tag}-bin", here.system, variant, here.processor)))
        + ".tar.gz"
    )


def pack_programs(programs):
    """The server and its libraries in one folder, as in an official archive."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz", compresslevel=1) as archive:
        for path in sorted(programs.iterdir()):
            if path.name == "llama-server" or ".so" in path.suffixes or path.suffix == ".dylib":
                archive.add(path, f"llama-b1/{path.name}")
    return packed.getvalue()


def pack(files, links=()):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for name, target in dict(links).items():
            info = tarfile.TarInfo(name)
            info.type, info.linkname = tarfile.SYMTYPE, target
            archive.addfile(info)
        for name, data in files.items():
            info = tarfile.TarInfo(name)
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return packed.getvalue()


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        """Keep the test output clean."""

    def _reply(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in ({"Content_Length": len(body)} | headers).items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        with suppress(ConnectionError):
            self.wfile.write(body)

    def _send_file(self, data):
        first, _, last = self.headers.get("Range", "").removeprefix("bytes=").partition("-")
        if not first:
            self._reply(200, data)
            return
        self.server.starts.append(int(first))
        served = f"bytes {first}-{last}/{len(data)}"
        self._reply(206, data[int(first) : int(last) + 1], Content_Range=served)

    def do_GET(self):
        service, parts = self.server, urlsplit(self.path).path.split("/")[1:]
        service.requests.append(self.path)
        if service.status:
            self._reply(service.status, b"{}", **service.headers)
        elif parts[0] == "files" and parts[2] in service.files[parts[1]]:
            self._send_file(service.files[parts[1]][parts[2]])
        elif parts == ["releases"]:
            newest_first = [service.listing(tag) for tag in reversed(service.files)]
            self._reply(200, json.dumps(newest_first).encode())
        elif (
            parts[0] == "releases"
            and (tag := parts[-1].replace("latest", "v1.0.0")) in service.files
        ):
            self._reply(200, json.dumps(service.listing(tag)).encode())
        else:
            self._reply(404)


class Releases(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files, self.digests, self.requests, self.starts = {}, {}, [], []
        self.status, self.headers = None, {}

    def publish(self, tag, files, stable=True):
        self.files[tag] = dict(files)
        if stable:
            self.files["v1.0.0"] = {"nightly-tag.txt": f"{tag}\n".encode()}

    def listing(self, tag):
        assets = [
            {
                "name": name,
                "size": len(data),
                "browser_download_url": f"{self.url}/files/{tag}/{name}",
                "digest": self.digests.get(name, f"sha256:{hashlib.sha256(data).hexdigest()}"),
            }
            for name, data in self.files[tag].items()
        ]
        return {"tag_name": tag, "draft": False, "prerelease": True, "assets": assets}


@contextmanager
def serving(monkeypatch):
    with Releases() as service:
        threading.Thread(target=service.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("LAYERDECK_RELEASES_URL", f"{service.url}/releases")
        try:
            yield service
        finally:
            service.shutdown()
