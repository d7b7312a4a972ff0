"""QLOGDIR and SSLKEYLOGFILE."""

import json
import stat

from program import hqrt


def test_both_ends_write_a_qlog(serve, tmp_path):
    server = serve(env={"QLOGDIR": tmp_path / "server"})
    hqrt("get", "--cacert", server.ca, server.url, env={"QLOGDIR": tmp_path / "client"})
    server.stop()
    for end in ["client", "server"]:
        [file] = (tmp_path / end).iterdir()
        header, *events = map(json.loads, file.read_text().split("\x1e")[1:])
        assert header["trace"]["vantage_point"]["type"] == end
        assert any(event["name"].endswith(":packet_received") for event in events)


def test_both_ends_log_the_same_secrets(serve, tmp_path, tickets):
    client_log, server_log = tmp_path / "client.keys", tmp_path / "server.keys"
    server = serve(env={"SSLKEYLOGFILE": server_log})
    flags = ("--cacert", server.ca, "--ssl-sessions", tickets)
    for _ in range(2):
        hqrt("get", *flags, server.url, env={"SSLKEYLOGFILE": client_log})
    server.stop()

    lines = client_log.read_text().splitlines()
    assert sorted(lines) == sorted(server_log.read_text().splitlines())
    labels = [line.split()[0] for line in lines]
    assert labels.count("CLIENT_TRAFFIC_SECRET_0") == 2
    assert labels.count("CLIENT_EARLY_TRAFFIC_SECRET") == 1
    assert {stat.S_IMODE(log.stat().st_mode) for log in (client_log, server_log)} == {0o600}
