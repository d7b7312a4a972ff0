"""A UDP relay on loopback that delays datagrams, and keeps clients' first flights for replays."""

import contextlib
import select
import socket
import threading
import time
from collections import deque
from collections.abc import Callable

from aioquic_peer import Address, loopback_socket


class Relay:
    """`port` is where it sends, and may be changed between connections."""

    def __init__(self, port: int = 0, delay: float = 0.04) -> None:
        self.port = port
        self.is_open = True
        # Gets each datagram from a client, and each for one. What it returns true for is lost.
        self.loses: Callable[[bytes, bool], object] = lambda datagram, is_from_client: False
        # What each client sent before it had an answer.
        self.first_flights: dict[Address, list[bytes]] = {}
        self._delay = delay
        self._front = loopback_socket()
        self._backs: dict[Address, socket.socket] = {}
        self._answered: set[Address] = set()
        self._queue: deque[tuple[float, socket.socket, bytes, Address]] = deque()
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run)
        self.own_port: int = self._front.getsockname()[1]
        self.url = f"https://127.0.0.1:{self.own_port}/"

    def __enter__(self) -> "Relay":
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        self._thread.join()
        for udp in [self._front, *self._backs.values()]:
            udp.close()

    def last_flight(self) -> list[bytes]:
        return list(self.first_flights.values())[-1]

    def _run(self) -> None:
        while not self._stopping.is_set():
            while self._queue and self._queue[0][0] <= time.monotonic():
                _, udp, datagram, address = self._queue.popleft()
                udp.sendto(datagram, address)
                if udp is self._front:
                    self._answered.add(address)
            clients = {back: client for client, back in self._backs.items()}
            for udp in select.select([self._front, *clients], [], [], 0.001)[0]:
                datagram, sender = udp.recvfrom(65535)
                due = time.monotonic() + self._delay
                if self.loses(datagram, udp is self._front):
                    continue
                if udp is not self._front:
                    self._queue.append((due, self._front, datagram, clients[udp]))
                    continue
                if sender not in self._backs:
                    self._backs[sender] = loopback_socket()
                if sender not in self._answered:
                    self.first_flights.setdefault(sender, []).append(datagram)
                if self.is_open:
                    self._queue.append(
                        (due, self._backs[sender], datagram, ("127.0.0.1", self.port))
                    )


def replay(flight: list[bytes], port: int) -> None:
    """Sends `flight` from a new address, and waits for the server to answer."""
    with loopback_socket() as udp, contextlib.suppress(TimeoutError):
        for datagram in flight:
            udp.sendto(datagram, ("127.0.0.1", port))
        udp.settimeout(5)
        udp.recv(65535)
