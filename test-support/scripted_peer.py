"""An aioquic server whose answers a test chooses, and which records what reached it."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from aioquic.h3.events import DataReceived, HeadersReceived

from aioquic_peer import HYBRID, Connection, Server
from program import Argument, Certificates, hqrt

_H3_NO_ERROR, _H3_INTERNAL_ERROR = 0x100, 0x102
_PROTOCOL_VIOLATION = 0xA
_SETTINGS_FRAME = b"\x04\x00"


@dataclass
class Request:
    connection: Connection
    stream: int
    headers: dict[str, str]
    body: bytearray = field(default_factory=bytearray)
    is_complete: bool = False
    is_answered: bool = False

    @property
    def packets(self) -> set[str]:
        """The types of the packets that brought it."""
        trace = self.connection._trace.to_dict()["traces"][0]["events"]
        return {kind for kind, frame in stream_frames(trace, "received", self.stream)}


def stream_frames(events: list[Any], verb: str, stream: int | None = None) -> list[tuple[str, Any]]:
    """A qlog's STREAM frames, each with its packet's type."""
    return [
        (event["data"]["header"]["packet_type"], frame)
        for event in events
        if event["name"].endswith(f":packet_{verb}")
        for frame in event["data"].get("frames", [])
        if frame["frame_type"] == "stream" and stream in (None, frame["stream_id"])
    ]


def read_qlog(folder: Path) -> list[Any]:
    """The events of the only connection that is logged in `folder`."""
    [file] = folder.iterdir()
    return [json.loads(record) for record in file.read_text().split("\x1e")[2:]]


def reports(*arguments: Argument, env: dict[str, Argument] | None = None) -> list[dict[str, Any]]:
    """Runs `hqrt get`, and returns `%{json}` for each URL."""
    result = hqrt("get", "-s", "-w", r"%{stderr}%{json}\n", *arguments, env=env)
    return [json.loads(line) for line in result.stderr.splitlines()]


class ScriptedServer(Server):
    """The path chooses the behaviour, and the query may give `status` and `location`.

    Any other path is answered with itself.
    """

    def __init__(self, certificates: Certificates) -> None:
        super().__init__(certificates, HYBRID)
        self.seen: list[Request] = []

    def _answer(self, quic: Connection) -> None:
        for event in quic.http_events():
            if isinstance(event, HeadersReceived):
                headers = {name.decode(): value.decode() for name, value in event.headers}
                self.seen.append(Request(quic, event.stream_id, headers))
            if isinstance(event, HeadersReceived | DataReceived):
                [request] = (r for r in self._on(quic) if r.stream == event.stream_id)
                request.body += event.data if isinstance(event, DataReceived) else b""
                request.is_complete = event.stream_ended
                is_due = request.is_complete or request.headers[":path"].startswith("/hasty")
                if is_due and not request.is_answered:
                    request.is_answered = True
                    self._respond(request)
                if len(request.body) > 100_000:
                    self._cut_off(request)

    def _cut_off(self, request: Request) -> None:
        match request.headers[":path"]:
            case "/hasty-stop":
                request.connection.stop_stream(request.stream, _H3_NO_ERROR)
            case "/hasty-close":
                request.connection.close(_H3_NO_ERROR)

    def _on(self, quic: Connection) -> list[Request]:
        return [request for request in self.seen if request.connection is quic]

    def _respond(self, request: Request) -> None:
        quic, stream, target = request.connection, request.stream, request.headers[":path"]
        assert quic.http
        _, _, path, query, _ = urlsplit(target)
        fields = dict(parse_qsl(query))
        status, body, ends = fields.pop("status", "200"), path.encode(), True
        match path:
            case "/too-early" if "0RTT" in request.packets:
                status = "425"
            case "/own-connection" if len(self._on(quic)) > 1:
                status = "421"
            case "/loop":
                status, fields = "302", {"location": "/loop"}
            case "/short":
                fields["content-length"] = "1000"
            case "/stall":
                fields["content-length"], ends = str(2 * len(body)), False
            case "/reset":
                return quic.reset_stream(stream, _H3_INTERNAL_ERROR)
            case "/bad-frame":
                return quic.send_stream_data(stream, _SETTINGS_FRAME)
            case "/transport-error":
                return quic.close(_PROTOCOL_VIOLATION, frame_type=0, reason_phrase="no\x1b[2J")
        head = {":status": status, **fields}
        quic.http.send_headers(stream, [(k.encode(), v.encode()) for k, v in head.items()])
        if request.headers[":method"] == "HEAD":
            body = b""
        quic.http.send_data(stream, body, end_stream=ends)
