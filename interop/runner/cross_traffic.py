"""One TCP CUBIC flow from the server's side to the client's. As a program, its receiver."""

import contextlib
import socket
import subprocess
import sys
import threading

from runner.topology import TCP_RECEIVER, TCP_SENDER

_PORT = 5201
_CHUNK = 1 << 16


def start(in_client_network: list[str]) -> None:
    """The flow lasts as long as the run's namespaces."""
    with socket.socket() as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, b"cubic")
        listener.bind((TCP_SENDER, _PORT))
        listener.listen()
        listener.settimeout(20)
        subprocess.Popen([*in_client_network, sys.executable, "-m", __name__])
        connection, _ = listener.accept()
    threading.Thread(target=_send, args=[connection], daemon=True).start()


def _send(connection: socket.socket) -> None:
    with connection, contextlib.suppress(OSError):
        while True:
            connection.sendall(bytes(_CHUNK))


def _receive() -> None:
    with socket.create_connection((TCP_SENDER, _PORT), source_address=(TCP_RECEIVER, 0)) as flow:
        while flow.recv(_CHUNK):
            pass


if __name__ == "__main__":
    _receive()
