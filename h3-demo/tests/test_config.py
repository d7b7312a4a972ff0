"""The configuration file: hosts, routes, client certificates and `--check`."""

import base64
import ssl

import pytest

from clients import Http1, Http3
from program import Certificates, fetch, hqrt


@pytest.fixture
def sites(tmp_path):
    """A folder and a certificate for each of two hosts, and `both.pem`, which trusts them."""
    names = {"a": ["a.test", "*.a.test"], "b": ["b.test"]}
    issued = [Certificates.issue(tmp_path / f"{site}-tls", *names[site]) for site in names]
    for site in names:
        (tmp_path / site).mkdir()
        (tmp_path / site / "index.html").write_text(site)
    (tmp_path / "both.pem").write_text("".join(one.ca.read_text() for one in issued))
    return tmp_path / "both.pem"


@pytest.fixture
def two_hosts(config, sites):
    return lambda for_b="": config(f"""
        [[host]]
        names = ["a.test", "*.a.test"]
        cert = "a-tls/cert.pem"
        key = "a-tls/key.pem"
        root = "a"

        [[host]]
        names = ["B.test"]
        cert = "b-tls/cert.pem"
        key = "b-tls/key.pem"
        root = "b"
        {for_b}
    """)


@pytest.fixture
def get(sites, tickets):
    def by_name(server, name, *flags):
        address = ["--resolve", f"{name}:{server.port}:127.0.0.1", "--ssl-sessions", tickets]
        return fetch(f"https://{name}:{server.port}/", sites, *address, *flags)

    return by_name


def test_hosts_are_chosen_by_sni_and_answer_only_for_themselves(
    serve, connect, any_http, two_hosts, sites
):
    server = serve("--config", two_hosts())
    for name, body in [("a.test", b"a"), ("www.a.test", b"a"), ("b.test", b"b")]:
        assert connect(any_http, server, name, ca=sites).request("/").body == body
    for name, status in [("WWW.a.test.", 200), ("b.test", 421), ("c.test", 421)]:
        client = connect(any_http, server, "a.test", ca=sites)
        assert client.request("/", {"host": name}).status == status


def test_an_unknown_name_gets_no_certificate(serve, connect, two_hosts, get, sites):
    server = serve("--config", two_hosts())
    assert "does not serve this host name" in get(server, "c.test")["errormsg"]
    with pytest.raises(ssl.SSLError, match="(?i)unrecognized"):
        connect(Http1, server, "deep.www.a.test", ca=sites)


def test_each_host_has_its_own_policy_on_both_transports(serve, connect, two_hosts, get, sites):
    server = serve("--config", two_hosts('policy = "require"'))
    assert [get(server, name)["hqrt"] for name in ["a.test", "b.test"]] == ["kem", "kem"]
    for name, exit_code in [("a.test", 0), ("b.test", 35)]:
        assert get(server, name, "--policy", "off")["exitcode"] == exit_code
    assert connect(Http1, server, "a.test", ca=sites).request("/").status == 200
    with pytest.raises(ssl.SSLError):
        connect(Http1, server, "b.test", ca=sites)


@pytest.mark.parametrize(
    ("setting", "key", "for_a", "for_b"),
    [
        ("early_data = false", "early_data", "accepted", "not-offered"),
        ("compact_hops = 0", "hqrt", "inherit", "kem"),
        ('groups = "X25519"', "ticket_origin", "hqrt", "classical"),
    ],
)
def test_each_host_has_its_own_resumption(serve, two_hosts, get, setting, key, for_a, for_b):
    server = serve("--config", two_hosts(setting))
    *_, a, b = (get(server, name)[key] for name in ["a.test", "b.test"] * 2)
    assert (a, b) == (for_a, for_b)


@pytest.fixture
def alice(tmp_path):
    return Certificates.issue(tmp_path / "alice", "--client", "alice")


def status_of(attempt):
    try:
        client = attempt()
        return 0 if getattr(client, "is_closed", False) else client.request("/").status
    except (ssl.SSLError, ConnectionError):
        return 0


@pytest.mark.parametrize(("mode", "anonymous"), [("required", 0), ("optional", 200)])
def test_client_certificates(
    serve, connect, any_http, two_hosts, sites, alice, tmp_path, mode, anonymous
):
    forged = Certificates.issue(tmp_path / "forged", "--client", "alice")
    setting = f'client_ca = "alice/ca.pem"\nclient_auth = "{mode}"'
    server = serve("--config", two_hosts(setting))

    def status(name, identity):
        return status_of(lambda: connect(any_http, server, name, ca=sites, identity=identity))

    assert status("b.test", alice) == 200
    assert server.logged(1)[0]["client_certificate"] == "alice"
    assert [status("b.test", forged), status("b.test", None)] == [0, anonymous]
    assert status("a.test", None) == 200


def test_a_ticket_carries_the_certificate_to_the_origin_until_the_ca_changes(
    serve, origin, alice, tickets, untrusted
):
    server = serve("--proxy", origin.url, "--client-ca", alice.ca)
    flags = ["--ssl-sessions", tickets, *alice.flags]
    assert [server.fetch(*flags)["early_data"] for _ in range(2)] == ["not-offered", "accepted"]
    der = base64.b64encode(ssl.PEM_cert_to_DER_cert(alice.cert.read_text())).decode()
    assert [request.headers["client-cert"] for request in origin.seen] == [f":{der}:"] * 2
    assert server.fetch("--ssl-sessions", tickets)["exitcode"] != 0

    alice.ca.write_text(untrusted.ca.read_text())
    server.reload()
    assert server.fetch(*flags)["exitcode"] != 0
    assert len(origin.seen) == 2


def test_an_open_connection_meets_a_stricter_host(serve, connect, two_hosts, sites, alice):
    server = serve("--config", two_hosts())
    a, b = (connect(Http3, server, name, ca=sites) for name in ["a.test", "b.test"])
    assert b.request("/").status == 200
    two_hosts('client_ca = "alice/ca.pem"')
    server.reload()
    assert (a.request("/").status, b.request("/").status) == (200, 421)


def test_routes(serve, connect, config, origin, certificates, page):
    path = config(f"""
        trusted_proxies = ["127.0.0.0/8"]

        [[host]]
        names = ["localhost"]
        cert = "{certificates.cert}"
        key = "{certificates.key}"
        headers = {{ strict-transport-security = "max-age=60", server = "" }}
        route = [
            {{ path = "/api", proxy = "{origin.url}" }},
            {{ path = "/api/docs/", root = "root" }},
            {{ path = "/v2", proxy = "{origin.url}/new", strip_path = true, preserve_host=false }},
            {{ path = "/old", redirect = "https://example.test/new/" }},
        ]
    """)
    client = connect(Http1, serve("--config", path))
    headers = client.request("/api", {"x-forwarded-for": "192.0.2.1"}).headers
    assert (headers["strict-transport-security"], "server" in headers) == ("max-age=60", False)
    assert client.request("/v2/a?b").status == 200
    first, second = origin.seen
    assert (first.path, first.headers["x-forwarded-for"]) == ("/api", "192.0.2.1, 127.0.0.1")
    assert (second.path, second.headers["host"]) == ("/new/a?b", origin.address)
    for spelling in ["/api/docs/", "/api//%64ocs/index.html"]:
        assert client.request(spelling).body.decode() == page
    assert client.request("/api/docs").headers["location"] == "/api/docs/"
    assert client.request("/old/a?b").headers["location"] == "https://example.test/new/a?b"
    for outside in [
        "/api/docs%2fx",
        "/api/docs;a/x",
        "/api/%2fdocs/x",
        "/",
        "/apix",
        "/v2/../admin",
        "/v2/%2e%2e%2fadmin",
        "/v2/..;/admin",
    ]:
        assert client.request(outside).status == 404, outside
    assert len(origin.seen) == 2


GOOD = """version = 1
[limits]
connections = 10
[[host]]
names = ["a.test"]
cert = "a-tls/cert.pem"
key = "a-tls/key.pem"
root = "a"
[[host]]
names = ["b.test"]
policy = "require-pq"
[[host.route]]
path = "/api"
proxy = "http://127.0.0.1:1"
"""


def check(path):
    return hqrt("serve", "--check", "--config", path, env={"XDG_STATE_HOME": path.parent / "state"})


@pytest.mark.usefixtures("sites")
@pytest.mark.parametrize(
    ("line", "text", "problem"),
    [
        (1, "version = 2", "only version 1"),
        (1, 'listen = "443"', "an address and a port"),
        (1, "workers = 0", "above 0"),
        (1, 'state_dir = "both.pem/state"', "is not a folder"),
        (1, 'metrics = "127.0.0.1:4433"', "a port of its own"),
        (8, 'listen = "[::]:443"', "before the first [[host]]"),
        (1, 'ticket_keys = "none"', "hqrt keys new"),
        (1, 'replay_store = "http://:hunter2@store"', "another scheme"),
        (1, 'access_log = "no/such/log"', "no such folder"),
        (1, 'trusted_proxies = ["lan"]', "10.0.0.0/8"),
        (3, "conections = 10", "expected one of connections"),
        (3, "connections = -1", "from 1 to"),
        (3, 'idle_timeout = "soon"', '"30s"'),
        (5, 'names = ["https://a.test"]', "not a host name"),
        (5, "names = []", "at least one name"),
        (6, 'cert = "missing.pem"', "missing.pem"),
        (7, 'key = "b-tls/key.pem"', "does not match"),
        (8, 'root = "missing"', "cannot serve"),
        (8, 'rot = "a"', "unknown field `rot`"),
        (8, 'root = "a', "string"),
        (10, 'names = ["A.test"]', "two hosts"),
        (11, 'policy = "strict"', "require-pq"),
        (11, 'groups = "X448"', "unknown group"),
        (11, 'early_data = "yes"', "boolean"),
        (11, 'client_auth = "required"', "needs client_ca"),
        (11, 'headers = { "content-length" = "1" }', "the server's to set"),
        (11, 'key = "a-tls/key.pem"', "give both"),
        (13, 'path = "/api/*"', "plain path"),
        (14, 'proxy = "127.0.0.1:1"', "http://"),
        (14, "strip_path = true", "needs proxy"),
    ],
)
def test_check_names_the_line_of_a_mistake(config, line, text, problem):
    lines = GOOD.splitlines()
    lines[line - 1] = text
    path = config("\n".join(lines))
    result = check(path)
    [message] = result.stderr.splitlines()
    assert (result.returncode, message.startswith(f"hqrt: {path}:{line}: ")) == (1, True), message
    assert problem in message
    assert "hunter2" not in message


def test_a_line_in_a_legacy_encoding_is_named(tmp_path):
    path = tmp_path / "hqrt.toml"
    path.write_text('[[host]]\nroot = "café"\n', "cp1252")
    assert check(path).stderr.startswith(f"hqrt: {path}:2: this line is not UTF-8")


@pytest.mark.usefixtures("sites")
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_check_reads_a_file_however_it_was_saved_and_writes_nothing(tmp_path, encoding, line_end):
    path = tmp_path / "hqrt.toml"
    path.write_text(GOOD, encoding, newline=line_end)
    before = {*tmp_path.iterdir()}
    assert check(path).returncode == 0
    assert {*tmp_path.iterdir()} == before
    path.write_text(GOOD + "oops", encoding, newline=line_end)
    assert f"{path}:15: " in check(path).stderr


@pytest.mark.usefixtures("sites")
def test_check_warns_of_a_certificate_for_other_names(config):
    path = config(GOOD.replace('["a.test"]', '["a.test", "*.a.test", "c.test"]'))
    result = check(path)
    warnings = [line.partition("hqrt.toml:")[2] for line in result.stderr.splitlines()[:-1]]
    assert (result.returncode, [warning.partition(",")[0] for warning in warnings]) == (
        0,
        [
            "5: the certificate is not for c.test",
            "10: the development certificate is not for b.test",
        ],
    )


def test_check_knows_the_names_of_the_development_certificate(config):
    result = check(config('[[host]]\nnames = ["127.0.0.1"]\nroot = "."\n'))
    assert (result.returncode, result.stderr) == (0, "The configuration is valid.\n")


@pytest.mark.parametrize(("scheme", "warns"), [("redis", True), ("rediss", False)])
def test_check_warns_of_a_store_s_ca_that_has_no_effect(config, certificates, scheme, warns):
    store = f'replay_store = "{scheme}://localhost"\nreplay_store_ca = "{certificates.ca}"\n'
    result = check(config(store + '[[host]]\nnames = ["localhost"]\nroot = "."\n'))
    assert (result.returncode, "has no effect" in result.stderr) == (0, warns)


def test_one_more_authority_keeps_open_connections(serve, connect, any_http, alice, untrusted):
    server = serve("--client-ca", alice.ca)
    client = connect(any_http, server, identity=alice)
    assert client.request("/").status == 200
    alice.ca.write_text(alice.ca.read_text() + untrusted.ca.read_text())
    server.reload()
    assert client.request("/").status == 200
