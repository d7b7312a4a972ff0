"""What each case asks of aioquic, in either role."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from aioquic.h0.connection import H0Connection
from aioquic.h3.connection import H3Connection
from aioquic.quic.configuration import QuicConfiguration
from aioquic.quic.connection import QuicConnection
from aioquic.quic.logger import QuicFileLogger
from aioquic.quic.packet import QuicProtocolVersion
from aioquic.tls import CipherSuite

# aioquic has no ECN.
CASES = {
    "chacha20",
    "connectionmigration",
    "handshake",
    "http3",
    "keyupdate",
    "multiconnect",
    "resumption",
    "retry",
    "transfer",
    "v2",
    "zerortt",
}

# Outlasts the back-off of a run of lost probes.
IDLE_TIMEOUT = 120.0

Http = H0Connection | H3Connection


def http_over(quic: QuicConnection) -> Http:
    return H3Connection(quic) if quic.configuration.alpn_protocols == ["h3"] else H0Connection(quic)


class Qlogs(QuicFileLogger):
    def finish(self) -> None:
        """Writes the traces of open connections: aioquic writes each only when it has drained."""
        for trace in list(self._traces):
            self.end_trace(trace)


@contextmanager
def configure(case: str, *, is_client: bool) -> Iterator[QuicConfiguration]:
    """The settings for `case`, with the logs that the environment asks for."""
    configuration = QuicConfiguration(
        is_client=is_client,
        alpn_protocols=["h3" if case == "http3" else "hq-interop"],
        idle_timeout=IDLE_TIMEOUT,
        original_version=QuicProtocolVersion.VERSION_1,
        supported_versions=[QuicProtocolVersion.VERSION_1],
    )
    if case == "v2":
        configuration.supported_versions.insert(0, QuicProtocolVersion.VERSION_2)
    if case == "chacha20":
        configuration.cipher_suites = [CipherSuite.CHACHA20_POLY1305_SHA256]

    with ExitStack() as logs:
        if path := os.environ.get("SSLKEYLOGFILE"):
            configuration.secrets_log_file = logs.enter_context(open(path, "a"))
        if folder := os.environ.get("QLOGDIR"):
            os.makedirs(folder, exist_ok=True)
            configuration.quic_logger = qlogs = Qlogs(folder)
            logs.callback(qlogs.finish)
        yield configuration
