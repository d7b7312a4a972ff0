"""Serves the files in /www until SIGTERM."""

import asyncio
import signal
from pathlib import Path
from typing import Any

from aioquic.asyncio.protocol import QuicConnectionProtocol
from aioquic.asyncio.server import serve
from aioquic.h3.connection import H3Connection
from aioquic.h3.events import HeadersReceived
from aioquic.quic.connection import QuicConnection
from aioquic.quic.events import ProtocolNegotiated, QuicEvent
from aioquic.tls import SessionTicket

from . import preferred_address
from .settings import Http, configure, http_over

WWW = Path("/www")


class FileServer(QuicConnectionProtocol):
    _http: Http | None = None

    def datagram_received(self, *arguments: Any) -> None:
        super().datagram_received(*arguments)
        # aioquic gives a handshake ten seconds, which heavy loss can exceed, and has no setting
        # for it. The idle timeout remains.
        self.quic_connection._handshake_deadline = None

    def quic_event_received(self, event: QuicEvent) -> None:
        if isinstance(event, ProtocolNegotiated):
            self._http = http_over(self.quic_connection)
        if self._http:
            for request in self._http.handle_event(event):
                if isinstance(request, HeadersReceived):
                    self._answer(self._http, request)

    def _answer(self, http: Http, request: HeadersReceived) -> None:
        target = dict(request.headers).get(b":path", b"").decode(errors="replace")
        try:
            body = (WWW / Path(target).name).read_bytes()
        except (OSError, ValueError):
            if isinstance(http, H3Connection):
                http.send_headers(request.stream_id, [(b":status", b"404")], end_stream=True)
            else:
                self.quic_connection.reset_stream(request.stream_id, error_code=1)
            return
        http.send_headers(request.stream_id, [(b":status", b"200")])
        http.send_data(request.stream_id, body, end_stream=True)


class MigratingFileServer(FileServer):
    def __init__(self, quic: QuicConnection, **options: Any) -> None:
        preferred_address.announce(quic)
        super().__init__(quic, **options)


async def run(case: str) -> None:
    stopped = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stopped.set)
    migrates = case == "connectionmigration"
    tickets: dict[bytes, SessionTicket] = {}
    with configure(case, is_client=False) as configuration:
        configuration.load_cert_chain("/certs/cert.pem", "/certs/priv.key")
        server = await serve(
            "::",
            443,
            configuration=configuration,
            create_protocol=MigratingFileServer if migrates else FileServer,
            retry=case == "retry",
            session_ticket_fetcher=lambda label: tickets.pop(label, None),
            session_ticket_handler=lambda ticket: tickets.update({ticket.ticket: ticket}),
        )
        if migrates:
            await preferred_address.listen(server)
        await stopped.wait()
        server.close()
