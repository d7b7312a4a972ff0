"""An HTTP/1.1 origin that keeps every byte it reads, and has the faults that smuggling needs."""

import contextlib
import re
import socketserver
import threading
from dataclasses import dataclass, field

from program import TIMEOUT


def _ok(body: bytes, length: int | None = None) -> bytes:
    stated = len(body) if length is None else length
    return b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (stated, body)


# It would answer the next request on the connection, whoever made that.
_POISON = _ok(b"poison")

_SCRIPTS = {
    b"/api/twice": _ok(b"first") + _POISON,
    b"/api/too-long": _ok(b"first" + _POISON, 5),
    b"/api/empty-with-body": b"HTTP/1.1 204 No Content\r\nContent-Length: %d\r\n\r\n%s"
    % (len(_POISON), _POISON),
    b"/api/head-with-body": _ok(_POISON),
    b"/api/too-short": _ok(b"first", 5 + len(_POISON)),
    b"/api/two-lengths": b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n" + _ok(_POISON)[17:],
    b"/api/signed-length": b"HTTP/1.1 200 OK\r\nContent-Length: +0\r\n\r\n" + _POISON,
    b"/api/bad-chunk": b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n0x0\r\n\r\n"
    + _POISON,
}


@dataclass
class Link:
    """One connection from the proxy."""

    raw: bytearray = field(default_factory=bytearray)
    # The target of all that was taken for a request, and of those that came whole.
    begun: list[str] = field(default_factory=list)
    whole: list[str] = field(default_factory=list)
    is_open: bool = True


class RawOrigin(socketserver.ThreadingTCPServer):
    """Answers a request with its own target, apart from those in `_SCRIPTS` and `_Handler`."""

    daemon_threads = True
    request_queue_size = 1024

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.port = self.server_address[1]
        self.links: list[Link] = []
        self.bytes_poured = 0
        self.release = threading.Event()

    def __enter__(self) -> "RawOrigin":
        threading.Thread(target=self.serve_forever, args=[0.01]).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.release.set()
        self.shutdown()
        self.server_close()

    @property
    def raw(self) -> bytes:
        return b"".join(bytes(link.raw) for link in self.links)

    @property
    def begun(self) -> list[str]:
        return [path for link in self.links for path in link.begun]

    @property
    def whole(self) -> list[str]:
        return [path for link in self.links for path in link.whole]

    @property
    def open_links(self) -> int:
        return sum(link.is_open for link in self.links)


class _Handler(socketserver.StreamRequestHandler):
    disable_nagle_algorithm = True
    server: RawOrigin

    def handle(self) -> None:
        self._link = Link()
        self.server.links.append(self._link)
        with contextlib.suppress(OSError, EOFError):
            while self._answer():
                pass
        self._link.is_open = False

    def _answer(self) -> bool:
        """Says whether the connection goes on."""
        path = b"".join(self._line().split()[1:2])
        # As lenient as origins come: a bare LF ends a line, and an underscore is a hyphen.
        lines = (line.lower().partition(b":") for line in iter(self._line, b""))
        fields = {name.strip().replace(b"_", b"-"): value.strip() for name, _, value in lines}
        self._link.begun.append(path.decode("latin-1"))
        if path == b"/api/early":
            self.wfile.write(_ok(path))
        if path == b"/api/deaf":
            self.server.release.wait(TIMEOUT)
        if path != b"/api/ignores-body":
            self._skip_body(fields)
        self._link.whole.append(path.decode("latin-1"))
        if path == b"/api/hold":
            self._line()
        elif path == b"/api/endless":
            self.wfile.write(_ok(b"", 1 << 30))
            for _ in range(1 << 14):
                self.server.bytes_poured += self.wfile.write(bytes(1 << 16))
        elif path != b"/api/early":
            self.wfile.write(_SCRIPTS.get(path, _ok(path)))
        return b"close" not in fields.get(b"connection", b"")

    def _skip_body(self, fields: dict[bytes, bytes]) -> None:
        if b"transfer-encoding" not in fields:
            return self._skip(int(fields.get(b"content-length", 0)))
        while (size := re.match(rb"[0-9a-fA-F]+", self._line())) and int(size[0], 16):
            self._skip(int(size[0], 16) + 2)
        while self._line():
            pass

    def _line(self) -> bytes:
        line = self.rfile.readline()
        self._link.raw += line
        if not line.endswith(b"\n"):
            raise EOFError
        return line.rstrip(b"\r\n")

    def _skip(self, count: int) -> None:
        while count:
            piece = self.rfile.read1(min(count, 1 << 16))
            if not piece:
                raise EOFError
            self._link.raw += piece
            count -= len(piece)
