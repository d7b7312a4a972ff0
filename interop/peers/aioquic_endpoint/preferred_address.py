"""A preferred address for aioquic's server, which has no setting for one.

aioquic has one socket and tells paths apart by the peer's address alone. So the peers of a second
socket are shown to it with a mark in their address's flow label. It then validates that path, and
migrates to it, as it would any other.
"""

import asyncio
import os
import socket
from collections.abc import Callable
from typing import Any

from aioquic.asyncio.server import QuicServer
from aioquic.buffer import Buffer
from aioquic.quic.connection import QuicConnection, QuicConnectionId
from aioquic.quic.events import ConnectionIdIssued
from aioquic.quic.packet import QuicPreferredAddress, QuicTransportParameters
from aioquic.quic.packet import push_quic_transport_parameters as push_parameters

PORT = 4433
SECOND_SOCKET = 1


class SecondSocket(asyncio.DatagramProtocol):
    def __init__(self, deliver: Callable[[bytes, Any], None]) -> None:
        self._deliver = deliver

    def datagram_received(self, data: bytes, peer: Any) -> None:
        host, port, _, scope = peer
        self._deliver(data, (host, port, SECOND_SOCKET, scope))


class TwoPorts(asyncio.DatagramTransport):
    def __init__(self, *transports: asyncio.DatagramTransport) -> None:
        super().__init__()
        self._transports = transports

    def sendto(self, data: Any, peer: Any = None) -> None:
        host, port, mark, scope = peer
        self._transports[mark == SECOND_SOCKET].sendto(data, (host, port, 0, scope))

    def close(self) -> None:
        for transport in self._transports:
            transport.close()


async def listen(server: QuicServer) -> None:
    """Gives `server`, which has no connections yet, its second socket."""
    second, _ = await asyncio.get_running_loop().create_datagram_endpoint(
        lambda: SecondSocket(server.datagram_received), local_addr=("::", PORT)
    )
    assert server._transport is not None
    server.connection_made(TwoPorts(server._transport, second))


def announce(quic: QuicConnection) -> None:
    """Adds the preferred address to the transport parameters of a new connection."""
    connection_id = _issue_connection_id(quic)
    preferred = QuicPreferredAddress(
        ipv4_address=_resolve("server4", socket.AF_INET),
        ipv6_address=_resolve("server6", socket.AF_INET6),
        connection_id=connection_id.cid,
        stateless_reset_token=connection_id.stateless_reset_token,
    )
    parameter = Buffer(capacity=128)
    push_parameters(parameter, QuicTransportParameters(preferred_address=preferred))
    others = quic._serialize_transport_parameters
    quic._serialize_transport_parameters = lambda: others() + parameter.data  # type: ignore[method-assign]


def _issue_connection_id(quic: QuicConnection) -> QuicConnectionId:
    """The ID with sequence number 1, which no NEW_CONNECTION_ID frame is to repeat."""
    connection_id = QuicConnectionId(
        cid=os.urandom(quic.configuration.connection_id_length),
        sequence_number=quic._host_cid_seq,
        stateless_reset_token=os.urandom(16),
        was_issued=True,
        was_sent=True,
    )
    quic._host_cid_seq += 1
    quic._host_cids.append(connection_id)
    quic._events.append(ConnectionIdIssued(connection_id=connection_id.cid))
    return connection_id


def _resolve(name: str, family: socket.AddressFamily) -> tuple[str, int]:
    *_, address = socket.getaddrinfo(name, PORT, family)[0]
    return str(address[0]), PORT
