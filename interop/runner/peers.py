"""The QUIC stacks that the runner can join, and how each is installed and started.

Each command acts as a container of the QUIC Interop Runner does: it takes its role, case and
requests from the environment, and exits with 127 for a case that it lacks.
"""

import os
import shutil
import subprocess
from abc import ABC, abstractmethod
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]
SOURCES = REPOSITORY / "interop" / "peers"
TOOLS = (REPOSITORY / "target" / "tools").resolve()


class InstallError(RuntimeError):
    """A peer cannot be installed. The message says what to do about it."""


class Peer(ABC):
    name: str
    # Whether it offers and accepts X25519MLKEM768.
    post_quantum: bool

    @abstractmethod
    def install(self) -> None:
        """Makes `command` ready to run. Returns quickly if it already is."""

    @abstractmethod
    def version(self) -> str: ...

    @abstractmethod
    def command(self, role: str) -> list[str]:
        """The program and arguments for "client" or "server", with absolute paths."""

    def _require(self, program: str, advice: str) -> str:
        if found := shutil.which(program):
            return found
        raise InstallError(f"{self.name} needs `{program}`, which is not on the PATH. {advice}")

    def _run(self, *command: str | Path, cwd: Path = REPOSITORY, **environment: str) -> str:
        done = subprocess.run(
            command, cwd=cwd, env=os.environ | environment, capture_output=True, text=True
        )
        if done.returncode != 0:
            words = " ".join(map(str, command))
            raise InstallError(f"{self.name}: `{words}` failed:\n{done.stdout}{done.stderr}")
        return done.stdout


class Hqrt(Peer):
    name = "hqrt"
    post_quantum = True

    def install(self) -> None:
        """`make` builds it, with the rest of the workspace."""

    def version(self) -> str:
        manifest = (REPOSITORY / "Cargo.toml").read_text().splitlines()
        return next(line.split('"')[1] for line in manifest if line.startswith("version = "))

    def command(self, role: str) -> list[str]:
        program = os.environ.get("HQRT_INTEROP") or REPOSITORY / "target/debug/hqrt-interop"
        return [str(Path(program).resolve())]


class QuicGo(Peer):
    name = "quic-go"
    post_quantum = True
    _VERSION = "0.67.0"
    _FOLDER = TOOLS / f"quic-go-{_VERSION}"

    def install(self) -> None:
        for role in ("client", "server"):
            if not (self._FOLDER / role).exists():
                go = self._require("go", "Install Go 1.21 or later.")
                package = f"github.com/quic-go/quic-go/interop/{role}@v{self._VERSION}"
                self._run(go, "install", package, GOBIN=str(self._FOLDER), CGO_ENABLED="0")

    def version(self) -> str:
        return self._VERSION

    def command(self, role: str) -> list[str]:
        return [str(SOURCES / "quic-go" / "endpoint"), str(self._FOLDER)]


PEERS: dict[str, Peer] = {peer.name: peer for peer in (Hqrt(), QuicGo())}
