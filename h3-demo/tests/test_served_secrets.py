"""No key, ticket or password leaves through `root`, whatever its name."""

import json
import shutil

import pytest

from clients import Http1
from program import Certificates, hqrt


def statuses(client, names):
    return {name: client.request(f"/{name}").status for name in names}


def test_serve_has_no_default_root():
    result = hqrt("serve", "--check")
    assert (result.returncode, "--root" in result.stderr) == (2, True)


def test_secrets_are_hidden_by_their_contents(serve, connect, root, tmp_path):
    Certificates.issue(root / "certs", "localhost")
    assert hqrt("keys", "new", root / "fleet.json").returncode == 0
    server = serve(state=tmp_path / "state", env={"SSLKEYLOGFILE": tmp_path / "log"})
    server.fetch("--ssl-sessions", root / "sessions")
    key = (root / "certs/key.pem").read_text()
    copies = {
        "key-old.pem": key.encode(),
        "both.txt": ((root / "certs/cert.pem").read_text() + key).encode(),
        "large.txt": (" " * 515_990 + key + " " * 200_000).encode(),
        "joined.js": " +\n".join(f'"{line}\\n"' for line in key.split("\n")).encode(),
        "page.html": key.replace("\n", "<br>").encode(),
        "mail.txt": key.replace("\n", "\n> ").rpartition("-----END")[0].encode(),
        "windows.txt": key.replace("\n", "\r\n").encode("utf-16"),
        "account.json": json.dumps({"private_key": key}).encode(),
        "values.yaml": ("key: |\n" + "".join(f"  {line}\n" for line in key.split("\n"))).encode(),
        "jwk": json.dumps({"keys": [{"kty": "OKP", "x": "AA", "d": "AA"}]}).encode(),
        "node": (tmp_path / "state/node.json").read_bytes(),
        "cut-off": (root / "fleet.json").read_bytes()[:-10],
        "wireshark": (tmp_path / "log").read_bytes(),
        "old.toml": b'replay_store = "redis://:hunter2@store"\n',
    }
    public = {
        "parser.js": b'a = "-----BEGIN PRIVATE KEY-----" + b + "-----END PRIVATE KEY-----"',
        "manual.md": b"-----BEGIN PRIVATE KEY-----\nMIIE...\n-----END PRIVATE KEY-----\n",
        "help.txt": (" and so on " * 9).join(key.strip().split("\n")[::4]).encode(),
        "one-line.md": b"-----BEGIN PRIVATE KEY-----\nMIIE" + b"A" * 60 + b"\n...\n",
        "jwks.json": json.dumps({"keys": [{"kty": "OKP", "x": "AA"}]}).encode(),
        "sample.toml": b'replay_store = "redis://store"\n',
    }
    for name, contents in {**copies, **public}.items():
        (root / name).write_bytes(contents)
    client = connect(Http1, server)
    hidden = ["certs/key.pem", "fleet.json", "sessions", *copies]
    assert statuses(client, hidden) == dict.fromkeys(hidden, 404)
    assert client.request("/key-old.pem", {"range": "bytes=30-"}).status == 404
    served = ["certs/cert.pem", "certs/ca.pem", *public]
    assert statuses(client, served) == dict.fromkeys(served, 200), "control"
    assert server.logged(2)[1]["error"] == "the file holds a private key"


@pytest.mark.parametrize("algorithm", ["RSA", "ED25519", "ML-DSA-44", "EC"])
def test_keys_are_hidden_in_each_of_openssls_forms(serve, connect, root, openssl, algorithm):
    curve = ["-pkeyopt", "ec_paramgen_curve:P-256"] if algorithm == "EC" else []
    key, der, password = root / "key", ["-outform", "DER"], ["-passout", "pass:secret"]
    openssl("genpkey", "-algorithm", algorithm, *curve, "-out", key)
    forms = {
        "der": ["pkey", *der],
        "pkcs8": ["pkcs8", "-topk8", "-nocrypt", *der],
        "encrypted": ["pkcs8", "-topk8", *password],
        "encrypted-der": ["pkcs8", "-topk8", *password, *der],
        "public": ["pkey", "-pubout"],
        "public-der": ["pkey", "-pubout", *der],
    }
    if algorithm in ["RSA", "EC"]:
        forms["traditional"] = ["pkey", "-traditional", "-aes128", *password]
    for name, command in forms.items():
        assert openssl(*command, "-in", key, "-out", root / name).returncode == 0
    openssl("req", "-x509", "-key", key, "-subj", "/CN=a", *der, "-out", root / "public-cert")
    openssl("pkcs12", "-export", "-nocerts", "-inkey", key, *password, "-out", root / "p12")
    names = ["key", "p12", "public-cert", *forms]
    assert all((root / name).stat().st_size for name in names)
    expected = {name: 200 if name.startswith("public") else 404 for name in names}
    assert statuses(connect(Http1, serve()), names) == expected


def test_own_files_stay_hidden_when_a_link_is_swapped(serve, connect, tmp_path):
    first, current = tmp_path / "first", tmp_path / "current"
    identity = Certificates.issue(first, "localhost")
    host = '[[host]]\nnames = ["*"]\nroot = "."\ncert = "cert.pem"\nkey = "key.pem"\n'
    (first / "hqrt.toml").write_text(host)
    current.symlink_to(first)
    server = serve("--config", current / "hqrt.toml", identity=identity)
    current.unlink()
    current.symlink_to(shutil.copytree(first, tmp_path / "second"))
    expected = {"key.pem": 404, "hqrt.toml": 404, "cert.pem": 200}
    assert statuses(connect(Http1, server), expected) == expected
