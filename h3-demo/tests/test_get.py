"""The flags and exit codes of `hqrt get`, which are curl's."""

import random
from datetime import datetime, timedelta, timezone
from ipaddress import ip_address

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization

from program import Certificates, fetch, hqrt


@pytest.fixture
def get(serve):
    server = serve()
    return lambda *flags, path="": hqrt("get", "--cacert", server.ca, *flags, server.url + path)


def assert_fails(result, code, cause):
    assert (result.returncode, result.stdout) == (code, "")
    [line] = result.stderr.splitlines()
    assert cause in line


def test_prints_the_body_and_nothing_else(get, page):
    result = get()
    assert (result.returncode, result.stdout, result.stderr) == (0, page, "")


def test_verbose_goes_to_standard_error(get, page):
    result = get("-v")
    assert result.stdout == page
    for text in ["> GET / HTTP/3", "X25519MLKEM768", "< HTTP/3 200"]:
        assert text in result.stderr


def test_include(get, page):
    head, body = get("-i").stdout.split("\n\n")
    assert head.startswith("HTTP/3 200")
    assert f"content-length: {len(page)}" in head.splitlines()
    assert body == page


def test_output(get, root, tmp_path):
    contents = random.Random(0).randbytes(3_000_000)
    (root / "large").write_bytes(contents)
    result = get("-o", tmp_path / "copy", path="large")
    assert (result.returncode, result.stdout) == (0, "")
    assert (tmp_path / "copy").read_bytes() == contents


def test_write_out(get, page):
    result = get("-w", r"%{http_code} %{size_download} %{early_data_reason}\n")
    assert result.stdout == f"{page}200 {len(page)} no-ticket\n"


def test_silent_hides_errors_unless_they_are_asked_for(get):
    silent = get("-sf", path="missing")
    assert (silent.returncode, silent.stderr) == (22, "")
    assert_fails(get("-sSf", path="missing"), 22, "404")


def test_error_status_is_no_failure_without_fail(get):
    result = get("-i", path="missing")
    assert (result.returncode, result.stdout.split()[1]) == (0, "404")


@pytest.mark.parametrize("flag", ["-m", "--connect-timeout"])
def test_time_limit(silent_address, flag):
    assert_fails(hqrt("get", "-k", flag, "0.2", f"https://{silent_address}/"), 28, "(28)")


@pytest.mark.usefixtures("ipv6")
@pytest.mark.parametrize(
    ("listen", "right", "wrong"), [("127.0.0.1:0", "-4", "-6"), ("[::1]:0", "-6", "-4")]
)
def test_address_family(serve, page, listen, right, wrong):
    server = serve(listen=listen)
    assert server.fetch(right)["body"] == page
    assert server.fetch(wrong)["exitcode"] == 6


def test_policy(serve):
    server, without_hqrt = serve(), serve("--policy", "off")
    assert server.fetch("--policy", "require")["hqrt"] == "kem"
    assert without_hqrt.fetch("--policy", "require")["exitcode"] == 35
    off = server.fetch("--policy", "off")
    assert (off["http_code"], off["hqrt"]) == (200, None)


def test_untrusted_certificate(serve, untrusted, page):
    server = serve()
    assert_fails(hqrt("get", server.url), 60, "--cacert")
    assert_fails(hqrt("get", "--cacert", untrusted.ca, server.url), 60, "--cacert")
    assert hqrt("get", "-k", server.url).stdout == page
    assert server.fetch()["body"] == page


def test_certificate_for_another_name(serve, tmp_path, page):
    server = serve(identity=Certificates.issue(tmp_path / "made", "other.test"))
    assert_fails(hqrt("get", "--cacert", server.ca, server.url), 60, "mismatch")
    name = f"other.test:{server.port}"
    assert fetch(f"https://{name}/", server.ca, "--resolve", f"{name}:127.0.0.1")["body"] == page


def test_expired_certificate(serve, tmp_path, certificates, page):
    key = serialization.load_pem_private_key(certificates.key.read_bytes(), None)
    name = x509.Name.from_rfc4514_string("CN=test")
    now = datetime.now(timezone.utc)

    def serve_until(days):
        builder = x509.CertificateBuilder(
            name, name, key.public_key(), 1, now - timedelta(days=9), now + timedelta(days=days)
        )
        names = x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))])
        signed = builder.add_extension(names, critical=False).sign(key, hashes.SHA256())
        cert = tmp_path / f"cert{days}.pem"
        cert.write_bytes(signed.public_bytes(serialization.Encoding.PEM))
        return serve(identity=Certificates(ca=cert, cert=cert, key=certificates.key))

    expired = serve_until(-1)
    assert_fails(hqrt("get", "--cacert", expired.ca, expired.url), 60, "expired")
    assert serve_until(1).fetch()["body"] == page


def test_unknown_flag(get):
    assert_fails(get("--no-such-flag"), 2, "--no-such-flag")


def test_bad_url(silent_address):
    assert_fails(hqrt("get", f"http://{silent_address}/"), 3, "https://")


@pytest.mark.parametrize("url", ["http://u:secret@localhost/", "https://u:se/c@ret@localhost:x/"])
def test_a_bad_url_is_quoted_without_its_password(url):
    result = hqrt("get", url)
    assert_fails(result, 3, '"...@localhost')
    assert "u:" not in result.stderr


def test_closed_port(serve):
    server = serve()
    server.stop()
    assert_fails(hqrt("get", "--cacert", server.ca, server.url), 7, server.address)


@pytest.mark.parametrize(
    ("flag", "prefix", "code"), [("-o", "", 23), ("-d", "@", 26), ("--cacert", "", 77)]
)
def test_unusable_file_is_named(get, tmp_path, flag, prefix, code):
    file = str(tmp_path / "missing/file")
    assert_fails(get(flag, prefix + file), code, file)
