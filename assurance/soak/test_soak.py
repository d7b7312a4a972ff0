"""A short soak, and its control. `make assure` runs the long one. $HQRT_SOAK names the program."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from program import HQRT, store_program

SOAK = Path(os.environ.get("HQRT_SOAK", HQRT.with_name("hqrt-soak"))).resolve()

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the soak needs 127.0.0.2")


def soak(connections, *flags):
    programs = ["--hqrt", HQRT, "--store", store_program()]
    command = [SOAK, *programs, "--visits", str(connections), "--minutes", "5", "--json", *flags]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.stdout, result.stderr
    report = json.loads(result.stdout)
    return result.returncode, report, {what for what, count in report["broken"].items() if count}


def test_g4_a_fleet_keeps_its_guarantees_through_loss_replays_and_kills():
    status, report, broken = soak(8000)
    assert (status, broken) == (0, set()), report["complaints"]
    events = report["events"]
    assert events["connections: finished"] + events.get("connections: cut off by a kill", 0) == 8000


def test_control_the_soak_notices_each_guarantee_that_is_broken():
    status, _, broken = soak(3000, "--sabotage")
    assert status == 1
    assert broken >= {
        "flights accepted twice",
        "spent secrets left in the store",
        "unsafe requests run twice",
        "wrong responses",
        "panics and crashes",
    }
