"""An HTTP/1.1 origin that records what it gets, and misbehaves on request."""

import contextlib
import os
import socketserver
import ssl
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler
from typing import Any

from program import TIMEOUT, Certificates

_OK = b"HTTP/1.1 200 OK\r\n"
_CHUNKED = _OK + b"Transfer-Encoding: chunked\r\n"

# The origin writes these as they are, and closes.
_RAW = {
    "/cut-length": _OK + b"Content-Length: 100\r\n\r\nhalf",
    "/cut-chunks": _CHUNKED + b"\r\n4\r\nhalf\r\n",
    "/until-close": b"HTTP/1.0 200 OK\r\n\r\nwhole",
    "/garbage": b"SSH-2.0-Nonsense\r\n\r\n",
    "/hang-up": b"",
    "/both-lengths": _CHUNKED + b"Content-Length: 2\r\n\r\n5\r\nwhole\r\n0\r\n\r\n",
    "/unknown-coding": _OK + b"Transfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n",
    "/switch": b"HTTP/1.1 101 Switching\r\nConnection: upgrade\r\nUpgrade: h2c\r\n\r\n",
    "/trailers": _CHUNKED + b"Trailer: x-sum\r\n\r\n5\r\nwhole\r\n0\r\nx-sum: 42\r\n\r\n",
    "/hop-by-hop": _OK
    + b"Connection: close, x-hop\r\nX-Hop: 1\r\nKeep-Alive: timeout=5\r\nAlt-Svc: h2=':1'\r\n"
    + b"Set-Cookie: a=1\r\nSet-Cookie: b=2\r\nContent-Length: 0\r\n\r\n",
}


@dataclass
class Seen:
    method: str
    path: str
    # Lower-case names. Repeated lines are joined by a newline.
    headers: dict[str, str]
    connection: int
    # As they were spelt, in order.
    names: list[str]
    body: bytes = b""
    trailers: list[str] = field(default_factory=list)
    is_complete: bool = False


class Origin(socketserver.ThreadingTCPServer):
    """Answers 200 with `pages[path]` or the request's body, apart from the paths in `_Handler`."""

    daemon_threads = True
    request_queue_size = 256

    def __init__(self, tls: Certificates | None = None) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(tls.cert, tls.key)
            self.socket = context.wrap_socket(self.socket, server_side=True)
        self.address = f"127.0.0.1:{self.server_address[1]}"
        self.url = f"{'https' if tls else 'http'}://{self.address}"
        self.seen: list[Seen] = []
        self.pages: dict[str, str] = {}
        # By path: pieces that are written as they are, and pauses in seconds.
        self.scripts: dict[str, list[bytes | float]] = {}
        # The same, before the request's body is read.
        self.early_scripts: dict[str, list[bytes | float]] = {}
        self.closed_connections: list[int] = []
        self.refuses_early_data = False
        # Lets `/wait` and `/stream` go on.
        self.release = threading.Event()
        self.bytes_poured = 0

    def __enter__(self) -> "Origin":
        threading.Thread(target=self.serve_forever, args=[0.01]).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.release.set()
        self.shutdown()
        self.server_close()

    def marks(self) -> list[tuple[str, str | None]]:
        """The method and the Early-Data header of each request since the last call."""
        seen, self.seen = self.seen, []
        return [(request.method, request.headers.get("early-data")) for request in seen]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Origin
    _has_answered = False
    _user = ""
    _is_challenged = False

    def log_message(self, *_: Any) -> None:
        pass

    def handle(self) -> None:
        with contextlib.suppress(OSError):
            super().handle()
        self.server.closed_connections.append(self.client_address[1])

    def _answer(self) -> None:
        headers = {name.lower(): "\n".join(self.headers.get_all(name, [])) for name in self.headers}
        seen = Seen(self.command, self.path, headers, self.client_address[1], self.headers.keys())
        self.server.seen.append(seen)
        path = self.path.partition("?")[0]
        if path in self.server.early_scripts:
            return self._play(self.server.early_scripts[path])
        self._read_body(seen)
        is_second = self._has_answered
        self._has_answered = True
        if not seen.is_complete or (path == "/only-first" and is_second):
            self.close_connection = True
        elif self.server.refuses_early_data and "early-data" in headers:
            self._send(425, b"")
        elif path in self.server.scripts:
            self._play(self.server.scripts[path])
        elif path == "/account":
            self._log_in(headers.get("authorization", ""))
        elif path in _RAW:
            self.close_connection = True
            self.wfile.write(_RAW[path])
        elif path == "/stream":
            self.wfile.write(_CHUNKED + b"\r\n5\r\nfirst\r\n")
            self.server.release.wait(TIMEOUT)
            self.wfile.write(b"4\r\nlast\r\n0\r\n\r\n")
        elif path == "/chunks":
            page = self.server.pages[path].encode()
            self.wfile.write(_CHUNKED + b"\r\n%x\r\n%s\r\n0\r\n\r\n" % (len(page), page))
        elif path == "/endless":
            self._pour()
        elif path == "/websocket" and "upgrade" in headers:
            self._echo(headers["upgrade"])
        else:
            if path == "/wait":
                self.server.release.wait(TIMEOUT)
            self._send(200, self.server.pages.get(path, "").encode() or seen.body)

    do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = _answer

    def _play(self, script: list[bytes | float]) -> None:
        """An empty piece closes the connection."""
        for step in script:
            if not isinstance(step, bytes):
                self.server.release.wait(step)
            elif not self.wfile.write(step):
                self.close_connection = True
                # Without the shutdown that socketserver would do first.
                os.close(self.connection.detach())

    def _log_in(self, credentials: str) -> None:
        """As in NTLM: `SCHEME hello` and then `SCHEME USER`, for the rest of the connection."""
        word = credentials.partition(" ")[2]
        if word:
            self._user = word if self._is_challenged else ""
        self._is_challenged = word == "hello"
        if self._user:
            self._send(200, self._user.encode())
        else:
            self._send(401, b"Who are you?", "NTLM challenge" if self._is_challenged else "NTLM")

    def _send(self, status: int, body: bytes, challenge: str = "") -> None:
        self.send_response(status)
        if challenge:
            self.send_header("WWW-Authenticate", challenge)
        self.send_header("Content-Type", "text/html")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def _pour(self) -> None:
        """Writes up to 1 GiB, as fast as it is taken."""
        self.close_connection = True
        self.wfile.write(_OK + b"Content-Length: %d\r\n\r\n" % (1 << 30))
        for _ in range(1 << 14):
            self.server.bytes_poured += self.wfile.write(bytes(1 << 16))

    def _echo(self, protocol: str) -> None:
        self.close_connection = True
        head = f"HTTP/1.1 101 OK\r\nConnection: Upgrade\r\nUpgrade: {protocol}\r\n\r\n"
        self.wfile.write(head.encode())
        while data := self.connection.recv(4096):
            self.wfile.write(data)

    def _read_body(self, seen: Seen) -> None:
        if "transfer-encoding" not in seen.headers:
            length = int(seen.headers.get("content-length", 0))
            seen.body = self.rfile.read(length)
            seen.is_complete = len(seen.body) == length
            return
        while size := self.rfile.readline().strip():
            if int(size, 16) == 0:
                while trailer := self.rfile.readline().strip():
                    seen.trailers.append(trailer.decode().lower())
                seen.is_complete = True
                return
            seen.body += self.rfile.read(int(size, 16) + 2).removesuffix(b"\r\n")
