"""A client that puts a test's own bytes on aioquic's streams, and its own frames in packets."""

import contextlib
import select
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pylsqpack
from aioquic.buffer import Buffer
from aioquic.quic import events
from aioquic.quic.configuration import QuicConfiguration
from aioquic.quic.connection import QuicConnection, QuicConnectionId
from aioquic.quic.packet import QuicPacketType
from aioquic.quic.packet_builder import QuicPacketBuilder
from aioquic.tls import Epoch

from abuse_wire import (
    CONTROL_STREAM,
    DATA,
    GOAWAY,
    HEADERS,
    SETTINGS,
    Code,
    frame,
    frames_in,
    get,
)
from aioquic_peer import loopback_socket
from program import TIMEOUT

_SERVER_CONTROL_STREAM = 3
_TICK = 0.002


@dataclass(frozen=True)
class Reset:
    """The server has reset the stream."""

    code: int


@dataclass(frozen=True)
class Closed:
    """The server has closed the connection."""

    code: int


@dataclass
class Received:
    """What the server has done on one stream."""

    raw: bytearray = field(default_factory=bytearray)
    is_whole: bool = False
    reset_code: int | None = None
    stop_code: int | None = None

    @property
    def status(self) -> int | None:
        for kind, payload in frames_in(bytes(self.raw)):
            if kind == HEADERS:
                _, fields = pylsqpack.Decoder(0, 0).feed_header(0, payload)
                return int(dict(fields)[b":status"])
        return None

    @property
    def body(self) -> bytes:
        return b"".join(payload for kind, payload in frames_in(bytes(self.raw)) if kind == DATA)


class _Quic(QuicConnection):
    is_reading = True
    is_acknowledging = True
    path_responses = 0
    # aioquic's own event comes only after the draining period, and for its own closes too.
    closed_by_server: Closed | None = None

    def _write_stream_limits(self, *arguments: Any, **options: Any) -> None:
        if self.is_reading:
            super()._write_stream_limits(*arguments, **options)

    def _write_ack_frame(self, *arguments: Any, **options: Any) -> None:
        if self.is_acknowledging:
            super()._write_ack_frame(*arguments, **options)

    def _handle_path_response_frame(self, *arguments: Any, **options: Any) -> None:
        self.path_responses += 1
        super()._handle_path_response_frame(*arguments, **options)

    def _handle_connection_close_frame(self, *arguments: Any, **options: Any) -> None:
        super()._handle_connection_close_frame(*arguments, **options)
        assert self._close_event
        self.closed_by_server = Closed(self._close_event.error_code)


class Peer:
    """Connects to a port on loopback. `settings` opens its control stream, unless it is None."""

    def __init__(
        self,
        port: int,
        ca: Path,
        *,
        settings: bytes | None = frame(SETTINGS),
        stream_window: int = 1 << 20,
        server_streams: int = 3,
    ) -> None:
        self.quic = _Quic(
            configuration=QuicConfiguration(
                alpn_protocols=["h3"],
                server_name="localhost",
                cafile=str(ca),
                max_stream_data=stream_window,
            )
        )
        limit = self.quic._local_max_streams_uni
        limit.value = limit.sent = server_streams
        self.streams: defaultdict[int, Received] = defaultdict(Received)
        self.bytes_sent = self.bytes_received = 0
        self._pings = self._pings_answered = 0
        self._address = ("127.0.0.1", port)
        self._udp = loopback_socket()
        self._udp.setblocking(False)
        self.quic.connect(self._address, time.monotonic())
        self.until(lambda: self.quic._handshake_confirmed)
        if settings is not None:
            self.control = self.open_one_way(CONTROL_STREAM + settings)

    @property
    def closed(self) -> Closed | None:
        return self.quic.closed_by_server

    @property
    def goaway(self) -> int | None:
        """How many requests the server has taken, once it takes no more."""
        for kind, payload in frames_in(bytes(self.streams[_SERVER_CONTROL_STREAM].raw[1:])):
            if kind == GOAWAY:
                return Buffer(data=payload).pull_uint_var() // 4
        return None

    @property
    def streams_left(self) -> int:
        return self.quic._remote_max_streams_bidi - self.quic.get_next_available_stream_id() // 4

    def open(self, content: bytes, *, end: bool = True) -> int:
        stream = self.quic.get_next_available_stream_id()
        self.quic.send_stream_data(stream, content, end)
        return stream

    def open_one_way(self, content: bytes, *, end: bool = False) -> int:
        stream = self.quic.get_next_available_stream_id(is_unidirectional=True)
        self.quic.send_stream_data(stream, content, end)
        return stream

    def write(self, stream: int, content: bytes, *, end: bool = False) -> None:
        """Does nothing once the server has stopped the stream."""
        if self.streams[stream].stop_code is None:
            self.quic.send_stream_data(stream, content, end)

    def reset(self, stream: int) -> None:
        self.quic.reset_stream(stream, Code.REQUEST_CANCELLED)

    def stop(self, stream: int) -> None:
        self.quic.stop_stream(stream, Code.REQUEST_CANCELLED)

    def sent_on(self, stream: int) -> int:
        return self.quic._streams[stream].sender.highest_offset

    def outcome(self, stream: int) -> int | Reset | Closed | None:
        """Waits for the status of a whole response, or for what came in its place."""
        received = self.streams[stream]
        self.until(lambda: received.is_whole or received.reset_code is not None)
        if received.is_whole:
            return received.status
        return self.closed if received.reset_code is None else Reset(received.reset_code)

    def ask(self, request: bytes) -> int | Reset | Closed | None:
        return self.outcome(self.open(request))

    def is_served(self) -> bool:
        """Whether this connection still works, once the server has had all that was written."""
        self.deliver()
        # The second request cannot overtake the reading of what came before the first.
        return all(self.ask(get("/")) == 200 for _ in range(2))

    def deliver(self) -> None:
        """Waits until the server has acknowledged all that was written."""
        self.until(
            lambda: all(
                stream.sender.buffer_is_empty and not stream.is_blocked
                for stream in self.quic._streams.values()
            )
        )
        self.ping()

    def ping(self) -> None:
        self._pings += 1
        self.quic.send_ping(self._pings)
        self.until(lambda: self._pings_answered == self._pings)

    def inject(self, frames: bytes) -> None:
        """Sends one packet of these QUIC frames, of which aioquic knows nothing."""
        quic = self.quic
        builder = QuicPacketBuilder(
            host_cid=quic.host_cid,
            is_client=True,
            max_datagram_size=1200,
            packet_number=quic._packet_number,
            peer_cid=quic._peer_cid.cid,
            version=quic.configuration.supported_versions[0],
        )
        builder.start_packet(QuicPacketType.ONE_RTT, quic._cryptos[Epoch.ONE_RTT])
        builder.start_frame(frames[0]).push_bytes(frames[1:])
        [datagram], _ = builder.flush()
        quic._spaces[Epoch.ONE_RTT].largest_sent_packet = quic._packet_number
        quic._packet_number = builder.packet_number
        self._send(datagram)

    def answer_to(self, connection_id: bytes, number: int) -> None:
        """For an ID that is offered through `inject`."""
        self.quic._host_cids.append(QuicConnectionId(connection_id, number, was_sent=True))
        self.quic._host_cid_seq = number + 1

    def until(self, is_done: Callable[[], object]) -> None:
        """Runs the connection until `is_done`, or until it is closed."""
        deadline = time.monotonic() + TIMEOUT
        self.flush()
        while not (is_done() or self.closed):
            assert time.monotonic() < deadline, "it never happened"
            self._turn()

    def end(self) -> Closed | None:
        """Waits for the server to close the connection."""
        self.until(lambda: False)
        return self.closed

    def linger(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        self.until(lambda: time.monotonic() > end)

    def _turn(self) -> None:
        select.select([self._udp], [], [], _TICK)
        with contextlib.suppress(BlockingIOError):
            for _ in range(64):
                datagram = self._udp.recv(65535)
                self.bytes_received += len(datagram)
                self.quic.receive_datagram(datagram, self._address, time.monotonic())
        while event := self.quic.next_event():
            self._note(event)
        self.flush()

    def flush(self) -> None:
        now, timer = time.monotonic(), self.quic.get_timer()
        if timer is not None and timer <= now:
            self.quic.handle_timer(now)
        for datagram, _ in self.quic.datagrams_to_send(now):
            self._send(datagram)

    def leave(self) -> None:
        self.quic.close(Code.NO_ERROR)
        self.flush()

    def close(self) -> None:
        self.leave()
        self._udp.close()

    def _send(self, datagram: bytes) -> None:
        self.bytes_sent += self._udp.sendto(datagram, self._address)

    def _note(self, event: events.QuicEvent) -> None:
        if isinstance(event, events.StreamDataReceived):
            self.streams[event.stream_id].raw += event.data
            self.streams[event.stream_id].is_whole = event.end_stream
        elif isinstance(event, events.StreamReset):
            self.streams[event.stream_id].reset_code = event.error_code
        elif isinstance(event, events.StopSendingReceived):
            self.streams[event.stream_id].stop_code = event.error_code
        elif isinstance(event, events.PingAcknowledged):
            self._pings_answered = max(self._pings_answered, event.uid)
