"""A log that cannot be written, or a mistake in one file, costs nothing else."""

import contextlib
import fcntl
import os
import re
import resource
import signal
import socket
import subprocess
import sys

import pytest

from clients import Http1, Http3
from program import HQRT, Certificates, eventually, fetch

HOST = '[[host]]\nnames = ["{0}"]\nroot = "root"\ncert = "{0}/cert.pem"\nkey = "{0}/key.pem"\n'


@pytest.mark.skipif(sys.platform != "linux", reason="sets the size of a pipe")
@pytest.mark.parametrize("fault", ["closed", "unread"])
@pytest.mark.parametrize("verbose", [[], ["-v"]], ids=["quiet", "verbose"])
def test_a_broken_standard_error_costs_only_lines(tmp_path, root, certificates, fault, verbose):
    log = tmp_path / "access.log"
    log.symlink_to("/dev/full")
    flags = ["--listen", "127.0.0.1:0", "--root", root, "--state-dir", tmp_path / "state"]
    command = [HQRT, "serve", *flags, *certificates.flags, "--access-log", log, *verbose]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as server, contextlib.ExitStack() as end:
        end.callback(server.kill)
        port = int(re.search(rb":(\d+)/", server.stderr.readline())[1])
        if fault == "closed":
            server.stderr.close()
        else:
            fcntl.fcntl(server.stderr, fcntl.F_SETPIPE_SZ, 4096)
        # Under -v, each is a line.
        for _ in range(200):
            socket.create_connection(("127.0.0.1", port)).close()

        def is_served(kind):
            with contextlib.closing(kind(port, certificates.ca)) as client:
                return client.request("/").status == 200

        assert is_served(Http1)
        assert is_served(Http3)
        log.unlink()
        server.send_signal(signal.SIGHUP)
        eventually(lambda: is_served(Http1) and log.exists() and log.read_text())
        server.terminate()
        assert server.wait() == 0


@pytest.mark.skipif(sys.platform != "linux", reason="limits another process")
def test_a_log_at_the_file_size_limit_costs_only_lines(serve):
    server = serve("--metrics", "127.0.0.1:0")
    server.wait_for("HTTP/2 and")
    resource.prlimit(server.pid, resource.RLIMIT_FSIZE, (1, 1))
    server.fetch()
    eventually(lambda: server.metric("hqrt_access_log_lost_lines_total") == 1)


@pytest.mark.parametrize("fault", ["listen", "half a line", "another host's key", "no root"])
def test_a_mistake_elsewhere_does_not_block_a_renewal(serve, config, tmp_path, root, fault):
    identity, other = (Certificates.issue(tmp_path / name, name) for name in ["127.0.0.1", "b"])
    hosts = HOST.format("127.0.0.1") + HOST.format("b")
    server = serve("--config", config(hosts), identity=identity)
    if fault == "listen":
        config("alt_svc_port = 1\n" + hosts)
    elif fault == "half a line":
        config(hosts + "policy = ")
    elif fault == "no root":
        config(hosts.replace('"root"', '"missing"'))
    else:
        other.key.write_text("")
    Certificates.issue(tmp_path / "127.0.0.1", "--force", "127.0.0.1")
    assert fetch(server.url, identity.ca)["exitcode"] == 60, "control"
    assert "the reload failed" in server.reload()
    assert fetch(server.url, identity.ca)["http_code"] == 200


def test_rotating_the_log_applies_no_configuration(serve, config, tmp_path, page):
    host = '[[host]]\nnames = ["*"]\nroot = "{}"'
    server = serve("--config", config(host.format("root")), identity=None)
    config(host.format(tmp_path))
    server.access_log.unlink()
    with open(os.path.dirname(__file__) + "/../../packaging/hqrt.logrotate") as rules:
        os.kill(server.pid, signal.Signals["SIG" + re.search(r"--signal=(\w+)", rules.read())[1]])
    eventually(server.access_log.exists)
    assert server.fetch()["body"] == page
    assert server.logged(1)[0]["status"] == 200
