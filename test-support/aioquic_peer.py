"""aioquic as an HTTP/3 client and server: a peer that has ML-KEM and has never heard of HQRT."""

import select
import socket
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from aioquic.buffer import Buffer
from aioquic.h3.connection import H3Connection
from aioquic.h3.events import DataReceived, H3Event, HeadersReceived
from aioquic.quic.configuration import QuicConfiguration
from aioquic.quic.connection import QuicConnection
from aioquic.quic.events import ConnectionTerminated, HandshakeCompleted, ProtocolNegotiated
from aioquic.quic.logger import QuicLogger
from aioquic.quic.packet import QuicPacketType, pull_quic_header
from aioquic.tls import Group, SessionTicket

from program import TIMEOUT, Certificates

HYBRID = (Group.X25519MLKEM768, Group.X25519)
CLASSICAL = (Group.X25519,)
GREETING = "Hello from aioquic.\n"

H3_NO_ERROR = 0x100
_TICK = 0.01

Address = tuple[str, int]


class Connection(QuicConnection):
    """One HTTP/3 connection on a socket that its owner reads."""

    def __init__(self, udp: socket.socket, groups: Sequence[Group], **options: Any) -> None:
        self._udp = udp
        self._groups = groups
        self._trace = options["configuration"].quic_logger = QuicLogger()
        self.http: H3Connection | None = None
        self.handshake: HandshakeCompleted | None = None
        self.end: ConnectionTerminated | None = None
        super().__init__(**options)

    def _initialize(self, *arguments: Any, **options: Any) -> None:
        super()._initialize(*arguments, **options)
        # aioquic has no public setting for its groups.
        self.tls._supported_groups = list(self._groups)

    def flush(self) -> None:
        now, timer = time.monotonic(), self.get_timer()
        if timer is not None and timer <= now:
            self.handle_timer(now)
        for datagram, address in self.datagrams_to_send(now):
            self._udp.sendto(datagram, address)

    def http_events(self) -> Iterator[H3Event]:
        while event := self.next_event():
            if isinstance(event, ProtocolNegotiated):
                self.http = self.http or H3Connection(self)
            elif isinstance(event, HandshakeCompleted):
                self.handshake = event
            elif isinstance(event, ConnectionTerminated):
                self.end = event
            if self.http:
                yield from self.http.handle_event(event)

    def request_packets(self, verb: str) -> set[str]:
        """The types of the packets "sent" or "received" that carried the first request."""
        return {
            event["data"]["header"]["packet_type"]
            for event in self._trace.to_dict()["traces"][0]["events"]
            if event["name"].endswith(f":packet_{verb}")
            for frame in event["data"]["frames"]
            if frame["frame_type"] == "stream" and frame["stream_id"] == 0
        }


def loopback_socket() -> socket.socket:
    udp = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    udp.bind(("127.0.0.1", 0))
    return udp


def receive(udp: socket.socket) -> tuple[bytes, Address] | None:
    return udp.recvfrom(65535) if select.select([udp], [], [], _TICK)[0] else None


@dataclass
class Outcome:
    body: str = ""
    is_complete: bool = False
    resumed: bool = False
    early_data_accepted: bool = False
    error_code: int | None = None
    request_packets: set[str] = field(default_factory=set)
    tickets: list[SessionTicket] = field(default_factory=list)


def request(
    port: int,
    ca: Path,
    groups: Sequence[Group],
    ticket: SessionTicket | None = None,
    *,
    first_flight_only: bool = False,
) -> Outcome:
    """Gets `/`, as early data if `ticket` allows it.

    With `first_flight_only` the client is silent until the response is complete, so the server
    never sees the handshake end and can only be answering early data.
    """
    result = Outcome()
    configuration = QuicConfiguration(
        alpn_protocols=["h3"], server_name="localhost", cafile=str(ca), session_ticket=ticket
    )
    with loopback_socket() as udp:
        quic = Connection(
            udp, groups, configuration=configuration, session_ticket_handler=result.tickets.append
        )
        quic.connect(("127.0.0.1", port), time.monotonic())
        quic.http = H3Connection(quic)
        target = [(b":scheme", b"https"), (b":authority", b"localhost"), (b":path", b"/")]
        quic.http.send_headers(0, [(b":method", b"GET"), *target], end_stream=True)
        quic.flush()

        deadline = time.monotonic() + TIMEOUT
        while not (quic.end or (result.is_complete and result.tickets)):
            assert time.monotonic() < deadline, f"the connection stalled: {result}"
            if received := receive(udp):
                quic.receive_datagram(*received, time.monotonic())
            for event in quic.http_events():
                if isinstance(event, DataReceived):
                    result.body += event.data.decode()
                if isinstance(event, DataReceived | HeadersReceived):
                    result.is_complete |= event.stream_ended
            if result.is_complete or not first_flight_only:
                quic.flush()
        quic.close(H3_NO_ERROR)
        quic.flush()

    if quic.handshake:
        result.resumed = quic.handshake.session_resumed
        result.early_data_accepted = quic.handshake.early_data_accepted
    result.error_code = quic.end.error_code if quic.end else None
    result.request_packets = quic.request_packets("sent")
    return result


class Server:
    """Answers each request with `GREETING`, and takes early data on any ticket of its own."""

    def __init__(self, certificates: Certificates, groups: Sequence[Group]) -> None:
        self._certificates = certificates
        self._groups = groups
        self._tickets: dict[bytes, SessionTicket] = {}
        # A client's connection ID changes, and on loopback its address does not.
        self._connections: dict[Address, Connection] = {}
        self._udp = loopback_socket()
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run)
        self.url = f"https://127.0.0.1:{self._udp.getsockname()[1]}/"
        # For each request, the types of the packets that brought it.
        self.requests: list[set[str]] = []

    def __enter__(self) -> "Server":
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        self._thread.join()
        self._udp.close()

    def _run(self) -> None:
        while not self._stopping.is_set():
            if received := receive(self._udp):
                self._deliver(*received)
            for address, quic in list(self._connections.items()):
                self._answer(quic)
                quic.flush()
                if quic.is_closing():
                    del self._connections[address]

    def _deliver(self, datagram: bytes, address: Address) -> None:
        if address not in self._connections:
            header = pull_quic_header(Buffer(data=datagram), host_cid_length=8)
            if header.packet_type != QuicPacketType.INITIAL:
                return
            configuration = QuicConfiguration(alpn_protocols=["h3"], is_client=False)
            configuration.load_cert_chain(self._certificates.cert, self._certificates.key)
            self._connections[address] = Connection(
                self._udp,
                self._groups,
                configuration=configuration,
                original_destination_connection_id=header.destination_cid,
                session_ticket_fetcher=lambda label: self._tickets.pop(label, None),
                session_ticket_handler=lambda ticket: self._tickets.update({ticket.ticket: ticket}),
            )
        self._connections[address].receive_datagram(datagram, address, time.monotonic())

    def _answer(self, quic: Connection) -> None:
        for event in quic.http_events():
            if isinstance(event, HeadersReceived) and quic.http:
                self.requests.append(quic.request_packets("received"))
                quic.http.send_headers(event.stream_id, [(b":status", b"200")])
                quic.http.send_data(event.stream_id, GREETING.encode(), end_stream=True)
