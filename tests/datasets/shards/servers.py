"""Servers on 127.0.0.1: S3, plain HTTP, and a proxy that drops or stalls connections."""

import contextlib
import http.server
import re
import socket
import socketserver
import threading
import time
import zlib
from pathlib import Path

KEY, SECRET = "test-key-id", "test-secret-value"


@contextlib.contextmanager
def serving(server):
    server.daemon_threads = True
    thread = threading.Thread(target=server.serve_forever, args=(0.01,))
    thread.start()
    try:
        yield server
    finally:
        server.shutdown()
        server.server_close()
        thread.join()


@contextlib.contextmanager
def s3_server(patch):
    """Gives its port. No setting or credential of the machine is used."""
    for name in "AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG":
        patch.setenv(name, "/dev/null")
    patch.delenv("AWS_PROFILE", raising=False)
    patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    patch.setenv("no_proxy", "127.0.0.1")
    from moto.server import DomainDispatcherApplication, create_backend_app
    from werkzeug.serving import make_server

    application = DomainDispatcherApplication(create_backend_app)
    with serving(make_server("127.0.0.1", 0, application, threaded=True)) as server:
        yield server.server_address[1]


def s3_options(port):
    client = {"endpoint_url": f"http://127.0.0.1:{port}", "region_name": "eu-west-1"}
    return {"key": KEY, "secret": SECRET, "client_kwargs": client}


def upload(port, bucket, paths):
    import s3fs

    system = s3fs.S3FileSystem(**s3_options(port))
    system.mkdir(bucket)
    system.pipe({f"{bucket}/{Path(path).name}": Path(path).read_bytes() for path in paths})


class Proxy(socketserver.ThreadingTCPServer):
    """Passes on `limit` bytes of each connection's answers, and then drops it or `stalls`."""

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), _Relay)
        self.upstream, self.port = port, self.server_address[1]
        self.limit, self.stalls = float("inf"), False
        self.ranges, self.drops = [], 0

    def handle_error(self, request, client_address):
        """Clients hang up on it."""


class _Relay(socketserver.BaseRequestHandler):
    def handle(self):
        proxy, sent = self.server, 0
        with socket.create_connection(("127.0.0.1", proxy.upstream)) as upstream:
            asking = threading.Thread(target=self.forward, args=(upstream,), daemon=True)
            asking.start()
            while data := upstream.recv(4096):
                if (sent := sent + len(data)) > proxy.limit:
                    proxy.drops += 1
                    asking.join(30 * proxy.stalls)
                    break
                self.request.sendall(data)
            self.request.shutdown(socket.SHUT_RDWR)

    def forward(self, upstream):
        with contextlib.suppress(OSError):
            while data := self.request.recv(65536):
                found = re.findall(rb"(?i)range: bytes=(\d+)-(\d+)", data)
                self.server.ranges += [(int(start), int(last) + 1) for start, last in found]
                upstream.sendall(data)


class Files(http.server.ThreadingHTTPServer):
    """Serves a folder. `status` replaces every answer, and `knows_ranges` may be turned off.

    `tags` is "obeyed", "ignored" for a server without conditional requests, "size and time" for
    nginx's, or None for no ETags.
    Until the time `busy_until` it refuses with `busy`, a status and a Retry-After.
    """

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), _File)
        self.folder, self.port = folder, self.server_address[1]
        self.status, self.knows_ranges, self.requests = None, True, 0
        self.tags, self.busy, self.busy_until, self.statuses, self.sent = None, None, 0, [], 0

    handle_error = Proxy.handle_error


class _File(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        server.requests += 1
        file = server.folder / self.path.partition("?")[0].lstrip("/")
        status = server.status or (200 if file.is_file() else 404)
        data = file.read_bytes() if status == 200 else b""
        tag = f'"0-{len(data):x}"' if server.tags == "size and time" else f'"{zlib.crc32(data)}"'
        if server.tags == "obeyed" and self.headers.get("If-Match", tag) != tag:
            status, data = 412, b""
        if is_busy := time.time() < server.busy_until:
            status, data = server.busy[0], b""
        if data and server.knows_ranges and (requested := self.headers["Range"]):
            first, last = map(int, re.findall(r"\d+", requested))
            status, data = 206, data[first : last + 1]
        server.statuses.append(status)
        server.sent += len(data) * (self.command == "GET")
        self.send_response(status)
        if server.tags:
            self.send_header("ETag", tag)
        if is_busy:
            self.send_header("Retry-After", server.busy[1])
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data if self.command == "GET" else b"")

    do_HEAD = do_GET

    def log_message(self, *arguments):
        pass
