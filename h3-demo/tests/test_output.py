"""Output that is read slowly, or cannot be written."""

import os
import random
import subprocess
import time
from pathlib import Path

import pytest

from program import HQRT, TIMEOUT, hqrt

LOG = Path(__file__).parents[2] / "qlog-analysis/tests/recorded/quic-go/transfer-clean"

needs_full_disk = pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")


def into(output, *arguments):
    return subprocess.run(
        [HQRT, *arguments], stdout=output, stderr=subprocess.PIPE, text=True, timeout=TIMEOUT
    )


@pytest.fixture
def full_disk():
    with open("/dev/full", "wb") as full:
        yield full


@pytest.fixture
def closed_pipe():
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as pipe:
        yield pipe


@pytest.mark.parametrize("flags", [[], ["-o", "/dev/stdout"]], ids=["stdout", "named"])
def test_a_download_outlasts_a_reader_that_pauses_past_the_idle_timeout(serve, root, flags):
    contents = random.Random(0).randbytes(8 << 20)
    (root / "large").write_bytes(contents)
    server = serve("--limit", "idle_timeout=1s")
    command = [HQRT, "get", "--cacert", server.ca, *flags, server.url + "large"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as get:
        start = get.stdout.read(1)
        time.sleep(2)
        is_whole = start + get.stdout.read() == contents
    assert (get.returncode, is_whole) == (0, True)


@pytest.mark.parametrize("sink", [pytest.param("full_disk", marks=needs_full_disk), "closed_pipe"])
@pytest.mark.parametrize(
    "flags",
    [[], ["-I"], ["-o", os.devnull, "-w", "%{json}"], ["-o", os.devnull, "-D", "-"]],
    ids=["body", "head", "write-out", "dump-header"],
)
def test_get_fails_if_any_output_is_lost(request, serve, sink, flags):
    server = serve()
    result = into(request.getfixturevalue(sink), "get", "--cacert", server.ca, *flags, server.url)
    assert (result.returncode, "cannot write standard output" in result.stderr) == (23, True)


@needs_full_disk
@pytest.mark.parametrize(
    "words",
    [
        "--help",
        "--version",
        "get --help",
        "completions bash",
        "keys show {keys}",
        "qlog explain {log}",
        "qlog compare {log} {log}",
        "qlog export {log}",
        "qlog report --out /dev/stdout {log}",
    ],
)
def test_every_command_fails_on_a_full_disk(full_disk, tmp_path, words):
    hqrt("keys", "new", tmp_path / "keys")
    arguments = [word.format(keys=tmp_path / "keys", log=LOG) for word in words.split()]
    assert hqrt(*arguments).returncode == 0
    result = into(full_disk, *arguments)
    assert (result.returncode, "No space left" in result.stderr) == (1, True)


def test_help_stops_quietly_when_its_reader_does(closed_pipe):
    result = into(closed_pipe, "--help")
    assert (result.returncode, result.stderr) == (0, "")
