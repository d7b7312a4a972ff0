"""Files as other tools and editors write them."""

import codecs

import pytest

from program import Certificates

EC = "-algorithm EC -pkeyopt ec_paramgen_curve:P-256"
ML_DSA = "genpkey -algorithm ML-DSA-65"
KEYS = {
    "ml-dsa-default": (ML_DSA, "PRIVATE KEY"),
    "ml-dsa-seed": (f"{ML_DSA} -provparam ml-dsa.output_formats=seed-only", "PRIVATE KEY"),
    "sec1": ("ecparam -genkey -name prime256v1", "EC PRIVATE KEY"),
    "pkcs1": ("genrsa -traditional", "RSA PRIVATE KEY"),
    "pkcs8-ec": (f"genpkey {EC}", "PRIVATE KEY"),
    "pkcs8-rsa": ("genpkey -algorithm RSA", "PRIVATE KEY"),
    "pkcs8-ed25519": ("genpkey -algorithm ED25519", "PRIVATE KEY"),
}
EDITS = {
    "crlf": lambda data: data.replace(b"\n", b"\r\n"),
    "bom": lambda data: codecs.BOM_UTF8 + data,
    "no-final-newline": bytes.rstrip,
}
PEM_EDITS = {**EDITS, "text-around": lambda data: b"Bag Attributes\n" + data + b"Renew in May.\n"}


@pytest.mark.parametrize("form", KEYS)
def test_key_from_openssl(openssl, serve, tmp_path, page, form):
    command, label = KEYS[form]
    key, cert = tmp_path / "key.pem", tmp_path / "cert.pem"
    key.write_text(openssl(*command.split()).stdout)
    assert f"-----BEGIN {label}-----" in key.read_text()
    signed = openssl(
        *("req", "-x509", "-config", "/dev/null", "-key", key, "-out", cert),
        *("-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"),
    )
    assert signed.returncode == 0, signed.stderr
    assert serve(identity=Certificates(ca=cert, cert=cert, key=key)).fetch()["body"] == page


@pytest.mark.parametrize("edit", PEM_EDITS)
def test_edited_pem_files(serve, tmp_path, page, edit):
    made = Certificates.issue(tmp_path / "made", "--intermediate", "127.0.0.1")
    for file in (made.ca, made.cert, made.key):
        file.write_bytes(PEM_EDITS[edit](file.read_bytes()))
    assert serve(identity=made).fetch()["body"] == page


@pytest.mark.parametrize("edit", EDITS)
def test_edited_tickets_file(serve, tickets, edit):
    server = serve()
    server.fetch("--ssl-sessions", tickets)
    tickets.write_bytes(EDITS[edit](tickets.read_bytes()))
    second = server.fetch("--ssl-sessions", tickets)
    assert (second["early_data"], second["stderr"]) == ("accepted", "")
