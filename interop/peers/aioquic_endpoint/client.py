"""Downloads the requested files into /downloads."""

import asyncio
import ssl
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from aioquic.asyncio.client import connect
from aioquic.asyncio.protocol import QuicConnectionProtocol
from aioquic.h3.connection import ErrorCode, H3Connection
from aioquic.h3.events import DataReceived, HeadersReceived
from aioquic.quic.configuration import QuicConfiguration
from aioquic.quic.events import ConnectionTerminated, QuicEvent, StreamReset
from aioquic.tls import SessionTicket

from .settings import configure, http_over

DOWNLOADS = Path("/downloads")
TICKET_TIMEOUT = 10.0
CLOSE_TIMEOUT = 1.0


@dataclass
class Download:
    path: Path
    body: bytearray = field(default_factory=bytearray)


class Downloader(QuicConnectionProtocol):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._pending: dict[int, Download] = {}
        self._outcome: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._http = http_over(self.quic_connection)

    async def download(self, urls: list[str]) -> None:
        """Asks for all at once. aioquic holds back the streams that are over the peer's limit."""
        for url in map(urlsplit, urls):
            stream_id = self.quic_connection.get_next_available_stream_id()
            headers = [
                (b":method", b"GET"),
                (b":scheme", b"https"),
                (b":authority", url.netloc.encode()),
                (b":path", url.path.encode()),
            ]
            self._http.send_headers(stream_id, headers, end_stream=True)
            self._pending[stream_id] = Download(DOWNLOADS / Path(url.path).name)
        self.transmit()
        await self._outcome

    def hang_up(self) -> None:
        self.close(ErrorCode.H3_NO_ERROR if isinstance(self._http, H3Connection) else 0)

    def quic_event_received(self, event: QuicEvent) -> None:
        if not self._pending:
            return
        if isinstance(event, ConnectionTerminated | StreamReset):
            return self._fail(event)
        for part in self._http.handle_event(event):
            if isinstance(part, HeadersReceived | DataReceived) and part.stream_id in self._pending:
                self._receive(part)

    def _receive(self, part: HeadersReceived | DataReceived) -> None:
        if isinstance(part, DataReceived):
            self._pending[part.stream_id].body += part.data
        elif dict(part.headers).get(b":status", b"200") != b"200":
            return self._fail(part)
        if part.stream_ended:
            finished = self._pending.pop(part.stream_id)
            finished.path.write_bytes(finished.body)
            if not self._pending:
                self._outcome.set_result(None)

    def _fail(self, cause: object) -> None:
        self._pending.clear()
        self._outcome.set_exception(ConnectionError(cause))


def connections_for(case: str, urls: list[str]) -> list[list[str]]:
    """The URLs that each connection asks for."""
    if case == "multiconnect":
        groups = [[url] for url in urls]
    elif case in ("resumption", "zerortt"):
        groups = [urls[:1], urls[1:]]
    else:
        groups = [urls]
    return [group for group in groups if group]


async def run_connection(
    case: str, urls: list[str], configuration: QuicConfiguration, draining: AsyncExitStack
) -> SessionTicket | None:
    """Makes one connection, and returns a ticket if the case needs one and has none yet."""
    server = urlsplit(urls[0])
    tickets: asyncio.Queue[SessionTicket] = asyncio.Queue()
    is_early = case == "zerortt" and configuration.session_ticket is not None
    downloader = await draining.enter_async_context(
        connect(
            server.hostname or "",
            server.port or 443,
            configuration=configuration,
            create_protocol=Downloader,
            session_ticket_handler=tickets.put_nowait,
            wait_connected=not is_early,
        )
    )
    assert isinstance(downloader, Downloader)
    if case == "keyupdate":
        # aioquic defers this until the handshake is confirmed.
        downloader.request_key_update()
    await downloader.download(urls)

    ticket = None
    if case in ("resumption", "zerortt") and configuration.session_ticket is None:
        ticket = await asyncio.wait_for(tickets.get(), TICKET_TIMEOUT)
    downloader.hang_up()
    return replace(ticket, max_early_data_size=None) if ticket and case == "resumption" else ticket


async def run(case: str, urls: list[str]) -> None:
    with configure(case, is_client=True) as configuration:
        # As the runner's other clients do. The handshake's signature is still checked.
        configuration.verify_mode = ssl.CERT_NONE
        ticket = None
        # The next connection need not wait until the last has drained.
        async with AsyncExitStack() as draining:
            for group in connections_for(case, urls):
                resuming = replace(configuration, session_ticket=ticket)
                ticket = await run_connection(case, group, resuming, draining)
            # Draining takes three probe timeouts, and the files are complete already.
            with suppress(asyncio.TimeoutError):
                await asyncio.wait_for(draining.aclose(), CLOSE_TIMEOUT)
