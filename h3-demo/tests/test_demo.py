"""`hqrt demo`."""

import re

from program import hqrt


def test_table_shows_early_data_and_a_refused_replay():
    result = hqrt("demo")
    assert result.returncode == 0, result.stderr
    rows = (re.split(r" {2,}", line) for line in result.stdout.splitlines())
    table = {label: cells for label, *cells in rows}
    assert table["early data"] == ["not-offered", "accepted", "refused (replay)"]
    assert table["datagrams in first flight"][1] == "1"
    assert table["server opens the ticket"] == ["-", "yes", "no: secret gone"]
    assert table["ticket secrets erased"] == ["0", "1", "0"]
    assert table["requests run"] == ["1", "1", "0"]
