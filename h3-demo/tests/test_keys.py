"""`hqrt keys`, and key files whose writer is killed."""

import base64
import fcntl
import json
import os
import resource
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import pytest

from program import HQRT, TIMEOUT, hqrt


@pytest.fixture
def file(tmp_path):
    path = tmp_path / "fleet" / "keys.json"
    path.parent.mkdir()
    keys("new", path)
    return path


def keys(*arguments):
    result = hqrt("keys", *arguments)
    assert result.returncode == 0, result.stderr
    return result


def refusal(*arguments):
    result = hqrt("keys", *arguments)
    assert result.returncode != 0
    assert result.stdout == ""
    assert result.stderr.count("\n") == 1, result.stderr
    return result.stderr


def show(path, column):
    return [key[column] for key in json.loads(keys("show", "--json", path).stdout)["keys"]]


def secrets(path):
    return [key["secret"] for key in json.loads(path.read_text())["keys"]]


def leftovers(folder):
    return list(folder.glob(".hqrt-*"))


def cut_off(size, *arguments):
    """Has the kernel kill the program in the write that takes a file past `size` bytes."""

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

    result = subprocess.run(
        [HQRT, *arguments], preexec_fn=limit, capture_output=True, timeout=TIMEOUT
    )
    assert result.returncode == -signal.SIGXFSZ, result.stderr


def test_new_writes_one_private_file_and_overwrites_only_with_force(file):
    assert (os.listdir(file.parent), file.stat().st_mode & 0o777) == ([file.name], 0o600)
    assert show(file, "state") == ["sealing"]
    before = secrets(file)
    assert "--force" in refusal("new", file)
    assert secrets(file) == before
    keys("new", "--force", file)
    assert len(secrets(file)) == 1
    assert secrets(file) != before


@pytest.mark.parametrize(("flags", "delay"), [([], 300), (["--delay", "2h"], 7200)])
def test_rotate_adds_a_key_that_seals_later(file, flags, delay):
    before, start = secrets(file), int(time.time())
    keys("rotate", *flags, file)
    assert secrets(file)[:-1] == before
    assert show(file, "state") == ["sealing", "pending"]
    handover = show(file, "seals_from")[1]
    assert start <= datetime.fromisoformat(handover).timestamp() - delay <= time.time()
    assert show(file, "seals_until")[0] == handover
    last_ticket = datetime.fromisoformat(show(file, "expires")[0])
    assert (last_ticket - datetime.fromisoformat(handover)).total_seconds() == 24 * 3600


def test_revoke_leaves_no_older_key(file):
    keys("rotate", file)
    before = secrets(file)
    keys("rotate", "--revoke", file)
    assert show(file, "state") == ["sealing"]
    assert secrets(file)[0] not in before


def test_parallel_rotations_lose_no_key_and_stop_at_the_limit(file):
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda _: keys("rotate", "--delay", "0s", file), range(63)))
    assert len(set(secrets(file))) == 64
    assert "limit of 64" in refusal("rotate", file)
    assert len(secrets(file)) == 64


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
@pytest.mark.parametrize("action", [["rotate"], ["rotate", "--revoke"], ["new", "--force"]])
def test_root_keeps_the_owner(file, action):
    os.chown(file, 1234, 5678)
    keys(*action, file)
    about = file.stat()
    assert (about.st_uid, about.st_gid, about.st_mode & 0o777) == (1234, 5678, 0o600)


def test_show_has_the_names_and_no_secret(file):
    (key,) = json.loads(file.read_text())["keys"]
    for flags in ([], ["--json"]):
        result = keys("show", *flags, file)
        assert base64.b64decode(key["name"]).hex() in result.stdout
        assert key["secret"] not in result.stdout
        assert base64.b64decode(key["secret"]).hex() not in result.stdout
        assert result.stderr == ""


def test_show_warns_of_a_file_that_others_can_read(file):
    file.chmod(0o644)
    assert "chmod 600" in keys("show", file).stderr


def test_a_file_saved_on_windows_works(file):
    names = show(file, "name")
    text = json.dumps(json.loads(file.read_text()), indent=2)
    file.write_text(text, encoding="utf-8-sig", newline="\r\n")
    keys("rotate", file)
    assert show(file, "name")[:-1] == names


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda text: "", "hqrt keys new"),
        (lambda text: text[:100], "is damaged"),
        (lambda text: text.replace('"version":1', '"version":2'), "version 2"),
        (lambda text: text.replace('"secret":"', '"secret":"AAAA'), "wrong size"),
        (lambda text: text.replace('"expires":', '"expires":9999999'), "seconds since 1970"),
    ],
)
def test_a_damaged_file_is_named_and_left_alone(file, damage, cause):
    (secret,) = secrets(file)
    text = damage(file.read_text())
    file.write_text(text)
    for action in (["show"], ["rotate"], ["rotate", "--revoke"]):
        message = refusal(*action, file)
        assert cause in message
        assert str(file) in message
        assert secret[:8] not in message
    assert file.read_text() == text


def test_mistakes_get_one_line(file):
    assert "hqrt keys new" in refusal("rotate", file.with_name("missing"))
    assert "not a regular file" in refusal("show", file.parent)
    assert "No such file" in refusal("new", file.parent / "missing" / "keys.json")
    assert "24 hours" in refusal("rotate", "--delay", "2d", file)
    assert "--delay" in refusal("rotate", "--delay", "soon", file)
    assert "--revoke" in refusal("rotate", "--delay", "1m", "--revoke", file)


def test_a_rotation_cut_off_changes_nothing_and_the_next_one_clears_up(file):
    before = file.read_bytes()
    cut_off(len(before), "keys", "rotate", file)
    assert file.read_bytes() == before
    (leftover,) = leftovers(file.parent)
    assert secrets(file)[0] in leftover.read_text()
    assert leftover.stat().st_mode & 0o777 == 0o600

    bystander = file.with_name(".hqrt-config")
    bystander.write_text("the user's own")
    with leftover.open() as writer:
        # So it would be if its writer were still at work.
        fcntl.flock(writer, fcntl.LOCK_EX)
        keys("rotate", file)
        assert leftover.exists()
    keys("rotate", file)
    assert leftovers(file.parent) == [bystander]


class Restarts:
    """A server that has given out a ticket and stopped."""

    def __init__(self, serve, state, tickets, flags):
        self._serve, self.state = serve, state
        # A classical ticket has no secret of its own, so it depends on the keys alone.
        self._client = ["--ssl-sessions", tickets, "--curves", "X25519"]
        server = serve(state=state)
        assert server.fetch(*self._client)["handshake"] == "full"
        server.stop()
        self._address = server.address
        self.keys = state / "ticket-keys.json"
        self.command = ["serve", "--listen", "127.0.0.1:0", "--state-dir", state, *flags]

    def next_handshake(self):
        server = self._serve(state=self.state, listen=self._address)
        return server.fetch(*self._client)["handshake"]


@pytest.fixture
def restarts(serve, tmp_path, tickets, root, certificates):
    return Restarts(serve, tmp_path / "state", tickets, ["--root", root, *certificates.flags])


def test_a_server_that_cannot_finish_writing_its_keys_leaves_them_whole(restarts):
    # Only a rotation writes the file.
    stored = json.loads(restarts.keys.read_text())
    stored["keys"][0]["seals_until"] = stored["keys"][0]["seals_from"]
    restarts.keys.write_text(before := json.dumps(stored))

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (len(before), len(before)))

    command = [HQRT, *restarts.command]
    with subprocess.Popen(command, preexec_fn=limit, stderr=subprocess.PIPE, text=True) as server:
        warning = server.stderr.readline()
        server.kill()
    assert "ticket-keys.json: File too large" in warning
    assert (restarts.keys.read_text(), leftovers(restarts.state)) == (before, [])
    assert restarts.next_handshake() == "resumed"


def test_a_server_killed_at_any_moment_starts_again_with_its_keys(restarts):
    before = secrets(restarts.keys)
    for moment in range(100):
        with subprocess.Popen([HQRT, *restarts.command], stderr=subprocess.DEVNULL) as server:
            time.sleep(moment / 4000)
            server.kill()
        assert secrets(restarts.keys) == before
    assert restarts.next_handshake() == "resumed"
    # An empty one may be a live writer's, and is left for a minute.
    assert not any(path.read_bytes() for path in leftovers(restarts.state))


def test_control_a_server_that_lost_its_keys_does_not_resume(restarts):
    restarts.keys.write_bytes(b"")
    assert restarts.next_handshake() == "full"
