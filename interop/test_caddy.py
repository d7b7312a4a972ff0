"""`hqrt get` against Caddy, which is $CADDY or on the PATH."""

import os
import shutil
import socket
import subprocess
import time

import pytest

from program import TIMEOUT, Certificates, fetch, hqrt, run

CADDYFILE = """
{{
    admin off
    auto_https off
    ocsp_stapling off
    persist_config off
    default_bind 127.0.0.1
    servers {{
        protocols h1 h2 h3
    }}
}}
https://localhost:{port} {{
    tls {server.cert} {server.key}
    redir /301 /echo 301
    redir /302 /echo 302
    redir /303 /echo 303
    redir /307 /echo 307
    redir /308 /echo 308
    respond /echo "{{method}} type={{header.Content-Type}} body={{http.request.body}}"
    respond / "{{http.request.proto}}"
}}
https://members.localhost:{port} {{
    tls {server.cert} {server.key} {{
        client_auth {{
            mode require_and_verify
            trust_pool file {client.ca}
        }}
    }}
    respond "{{tls_client_subject}}"
}}
"""


def free_port():
    """One that is free for TCP and for UDP."""
    while True:
        with socket.socket() as tcp, socket.socket(type=socket.SOCK_DGRAM) as udp:
            tcp.bind(("127.0.0.1", 0))
            try:
                udp.bind(tcp.getsockname())
            except OSError:
                continue
            return tcp.getsockname()[1]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    return Certificates.issue(tmp_path_factory.mktemp("server"), "localhost", "members.localhost")


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    return Certificates.issue(tmp_path_factory.mktemp("client"), "--client", "member")


@pytest.fixture(scope="module")
def url(tmp_path_factory, server, client):
    program = shutil.which(os.environ.get("CADDY") or "caddy")
    if not program:
        pytest.skip("needs Caddy 2.10 or later; put it on the PATH, or set CADDY")
    folder, port = tmp_path_factory.mktemp("caddy"), free_port()
    (folder / "Caddyfile").write_text(CADDYFILE.format(port=port, server=server, client=client))
    log = folder / "log"
    with log.open("w") as stderr:
        caddy = subprocess.Popen(
            [program, "run", "--config", folder / "Caddyfile"],
            env=dict.fromkeys(["HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME"], folder),
            stdin=subprocess.DEVNULL,
            stderr=stderr,
        )
    try:
        deadline = time.monotonic() + TIMEOUT
        while "serving initial configuration" not in log.read_text():
            assert caddy.poll() is None, log.read_text()
            assert time.monotonic() < deadline, log.read_text()
            time.sleep(0.02)
        yield f"https://localhost:{port}/"
    finally:
        caddy.kill()
        caddy.wait()


def test_post_quantum_0rtt(url, server, tickets):
    flags = ("-4", "--ssl-sessions", tickets, "--require-pq-0rtt")
    first, second = (fetch(url, server.ca, *flags) for _ in range(2))
    assert (first["handshake"], first["exitcode"]) == ("full", 120)
    assert (second["body"], second["exitcode"]) == ("HTTP/3.0", 0)
    assert (second["ticket_origin"], second["group"]) == ("pq", "X25519MLKEM768")
    assert (second["early_data"], second["early_request"]) == ("accepted", True)


@pytest.mark.parametrize("status", ["301", "302", "303", "307", "308"])
@pytest.mark.parametrize("flags", ["", "-d a=1", "-T {file}", "-X DELETE", "-X PATCH -d a=1"])
def test_redirects_as_curl_does(url, server, tmp_path, status, flags):
    if not shutil.which("curl"):
        pytest.skip("needs curl to compare with")
    (tmp_path / "file").write_text("contents")
    flags = [flag.format(file=tmp_path / "file") for flag in flags.split()]
    report = " %{http_code} %{num_redirects} %{url_effective}"
    arguments = ["-4sSL", "--cacert", server.ca, "-w", report, *flags, url + status]
    curl = run("curl", "-q", "--noproxy", "*", "--http1.1", *arguments)
    assert curl.stdout.endswith(f" 200 1 {url}echo"), curl.stderr
    assert hqrt("get", *arguments).stdout == curl.stdout


def test_client_certificate(url, server, client, tmp_path):
    def whoami(*flags):
        members = url.replace("localhost", "members.localhost")
        return fetch(members, server.ca, "--connect-to", "::127.0.0.1:", *flags)

    both = tmp_path / "both.pem"
    both.write_text(client.key.read_text() + client.cert.read_text())
    assert whoami(*client.flags)["body"] == whoami("-E", both)["body"] == "CN=member"

    outsider = Certificates.issue(tmp_path / "outsider", "--client", "member")
    assert whoami()["exitcode"] == whoami(*outsider.flags)["exitcode"] == 35


def test_unusable_client_certificate(silent_address, client, server, tmp_path):
    for flags, cause in [
        (["-E", tmp_path / "missing"], "missing"),
        (["-E", client.cert], "no private key"),
        (["-E", client.cert, "--key", server.key], "does not match"),
    ]:
        result = hqrt("get", *flags, f"https://{silent_address}/")
        [line] = result.stderr.splitlines()
        assert (result.returncode, cause in line) == (58, True)
