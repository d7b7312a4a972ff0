"""What the runner needs of this machine, and the processes that it starts on it."""

import os
import shutil
import subprocess
import sys
import threading
from collections.abc import Sequence
from pathlib import Path

INTEROP = Path(__file__).resolve().parents[1]
TARGET = INTEROP.parent / "target"

HQRT = Path(os.environ.get("HQRT") or TARGET / "debug/hqrt").resolve()
TUN_LINK = Path(os.environ.get("TUN_LINK") or TARGET / "debug/tun-link").resolve()

# With a process namespace, the end of the first process is the end of all.
IN_NEW_NAMESPACES = [
    *("unshare", "--user", "--map-root-user", "--net", "--mount"),
    *("--pid", "--fork", "--kill-child", "--mount-proc"),
]

# A user's PATH may lack the folders of `ip` and `tc`.
_PATH = f"{os.environ.get('PATH', os.defpath)}:/usr/sbin:/sbin"
_PACKAGES = {
    "tshark": "tshark",
    "ip": "iproute2",
    "tc": "iproute2",
    "unshare": "util-linux",
    "nsenter": "util-linux",
    "mount": "mount",
}

_lock = threading.Lock()
_running: set[subprocess.Popen[str]] = set()
_is_stopping = threading.Event()


class HostError(RuntimeError):
    """The runner's own trouble, for which no endpoint is to blame."""


class Stopped(Exception):
    """A command was ended, or not started, because of `stop_all`."""


def execute(command: Sequence[str | Path], *, stdin: str = "", **environment: str) -> str:
    """Returns a command's output. `stop_all` ends it."""
    with _lock:
        if _is_stopping.is_set():
            raise Stopped
        process = subprocess.Popen(
            command,
            cwd=INTEROP,
            env=os.environ | {"PATH": _PATH} | environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
            start_new_session=True,
        )
        _running.add(process)
    try:
        output, errors = process.communicate(stdin)
    finally:
        process.kill()
        with _lock:
            _running.discard(process)
    if _is_stopping.is_set():
        raise Stopped
    if process.returncode != 0:
        raise HostError(errors.strip() or f"{command[0]} ended with status {process.returncode}")
    return output


def stop_all() -> None:
    """Ends what `execute` has running in any thread, and lets it start no more."""
    with _lock:
        _is_stopping.set()
        for process in _running:
            process.kill()


def obstacle() -> str | None:
    """Why no run can be made on this machine, if that is so."""
    if not sys.platform.startswith("linux"):
        return "it needs Linux, for network namespaces and TUN devices"
    for program, package in _PACKAGES.items():
        if not shutil.which(program, path=_PATH):
            return f"it needs `{program}`, from the package {package}"
    trials = {
        "user namespaces": ["true"],
        "access to /dev/net/tun": ["ip", "tuntap", "add", "mode", "tun"],
        "IPv6 in the kernel": ["ip", "address", "add", "fd00::1/128", "dev", "lo"],
    }
    for need, command in trials.items():
        try:
            execute([*IN_NEW_NAMESPACES, *command])
        except HostError as error:
            return f"it needs {need} ({error})"
    return None
