"""Runs `hqrt` as a user would. $HQRT names the program."""

import json
import os
import re
import subprocess
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

HQRT = Path(os.environ.get("HQRT", Path(__file__).parent.parent / "target/debug/hqrt")).resolve()

# Only ends a hang, so it is generous enough for a busy machine.
PATIENCE = 60

Argument = str | Path


def run(
    *command: Argument, env: Mapping[str, Argument] | None = None
) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        command,
        env=_environment(env),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )


def hqrt(
    *arguments: Argument, env: Mapping[str, Argument] | None = None
) -> subprocess.CompletedProcess[str]:
    return run(HQRT, *arguments, env=env)


def _environment(extra: Mapping[str, Argument] | None) -> dict[str, Argument]:
    """Keeps the tests' connections out of the developer's own logs."""
    inherited = {k: v for k, v in os.environ.items() if k not in ("QLOGDIR", "SSLKEYLOGFILE")}
    return {**inherited, **(extra or {})}


@dataclass(frozen=True)
class Certificates:
    ca: Path
    cert: Path
    key: Path

    @classmethod
    def at(cls, folder: Path) -> "Certificates":
        return cls(folder / "ca.pem", folder / "cert.pem", folder / "key.pem")

    @classmethod
    def issue(cls, folder: Path, *arguments: str) -> "Certificates":
        result = hqrt("cert", "--out", folder, *arguments)
        assert result.returncode == 0, result.stderr
        return cls.at(folder)

    @property
    def flags(self) -> list[Argument]:
        return ["--cert", self.cert, "--key", self.key]


def fetch(url: str, ca: Path, *flags: Argument) -> dict[str, Any]:
    """The keys of `-w '%{json}'`, whether or not the transfer worked, and `body` and `stderr`."""
    result = hqrt("get", "--cacert", ca, "-w", r"\n%{json}", *flags, url)
    body, _, report = result.stdout.rpartition("\n")
    assert report, result.stderr
    variables = json.loads(report)
    assert variables["exitcode"] == result.returncode
    return {**variables, "body": body, "stderr": result.stderr}


class Server:
    """A running `hqrt serve`."""

    def __init__(
        self, *flags: Argument, ca: Path, log: Path, env: Mapping[str, Argument] | None = None
    ) -> None:
        self.ca = ca
        self._log = log
        with log.open("w") as stderr:
            self._process = subprocess.Popen(
                [HQRT, "serve", *flags],
                env=_environment(env),
                stdin=subprocess.DEVNULL,
                stderr=stderr,
            )
        try:
            announcement = self.wait_for(r"Serving .* on (https://(\S+:(\d+))/)")
        except BaseException:
            self.stop()
            raise
        self.url, self.address, self.port = announcement[1], announcement[2], int(announcement[3])

    def fetch(self, *flags: Argument, path: str = "") -> dict[str, Any]:
        return fetch(self.url + path, self.ca, *flags)

    def wait_for(self, pattern: str) -> re.Match[str]:
        """Finds `pattern` in a whole line of the server's standard error."""
        deadline = time.monotonic() + PATIENCE
        while True:
            is_over = self._process.poll() is not None or time.monotonic() > deadline
            log = self._log.read_text()
            if found := re.search(pattern, log.rpartition("\n")[0]):
                return found
            assert not is_over, f"the server never printed {pattern!r}:\n{log}"
            time.sleep(0.01)

    def stop(self) -> int:
        self._process.terminate()
        try:
            return self._process.wait(PATIENCE)
        finally:
            self._process.kill()
