"""`hqrt cert`, with OpenSSL as the judge."""

import stat

import pytest

from program import Certificates, hqrt

# What OpenSSL prints for each kind of key.
ALGORITHMS = {
    "ecdsa-p256": "NIST CURVE: P-256",
    "ecdsa-p384": "NIST CURVE: P-384",
    "ed25519": "ED25519 Public-Key",
    "rsa-2048": "Public-Key: (2048 bit)",
    "ml-dsa-44": "ML-DSA-44 Public-Key",
    "ml-dsa-65": "ML-DSA-65 Public-Key",
    "ml-dsa-87": "ML-DSA-87 Public-Key",
}
every_chain = pytest.mark.parametrize(
    ("algorithm", "flags"),
    [
        pytest.param(algorithm, flags, id=algorithm + "".join(flags))
        for algorithm in ALGORITHMS
        for flags in ([], ["--intermediate"])
    ],
)


@every_chain
def test_openssl_verifies_the_chain(openssl, tmp_path, algorithm, flags):
    made, other = (
        Certificates.issue(tmp_path / folder, "--algorithm", algorithm, *flags, "localhost")
        for folder in ("made", "other")
    )

    def verify(ca, name):
        return openssl(
            *("verify", "-x509_strict", "-purpose", "sslserver", "-verify_hostname", name),
            *("-trusted", ca, "-untrusted", made.cert, "-show_chain", made.cert),
        )

    verified = verify(made.ca, "localhost")
    assert verified.returncode == 0, verified.stderr
    assert verified.stdout.count("depth=") == (3 if flags else 2)
    assert ALGORITHMS[algorithm] in openssl("x509", "-text", "-in", made.cert).stdout
    assert "verification failed" in verify(other.ca, "localhost").stderr
    assert "hostname mismatch" in verify(made.ca, "other.test").stderr


@every_chain
def test_the_chain_is_served(serve, tmp_path, page, algorithm, flags):
    made = Certificates.issue(tmp_path / "made", "--algorithm", algorithm, *flags, "127.0.0.1")
    assert serve(identity=made).fetch()["body"] == page


def test_only_the_key_is_private(certificates):
    assert stat.S_IMODE(certificates.key.stat().st_mode) == 0o600
    assert "PRIVATE KEY" in certificates.key.read_text()
    assert "PRIVATE KEY" not in certificates.cert.read_text() + certificates.ca.read_text()


@pytest.mark.parametrize("name", ["ca.pem", "cert.pem", "key.pem"])
def test_only_force_overwrites(tmp_path, name):
    existing = tmp_path / name
    existing.write_text("precious")
    existing.chmod(0o644)
    refused = hqrt("cert", "--out", tmp_path, "localhost")
    [line] = refused.stderr.splitlines()
    assert refused.returncode == 1
    assert str(existing) in line
    assert "--force" in line
    assert list(tmp_path.iterdir()) == [existing]
    assert existing.read_text() == "precious"

    made = Certificates.issue(tmp_path, "--force", "localhost")
    assert existing.read_text().startswith("-----BEGIN")
    assert stat.S_IMODE(made.key.stat().st_mode) == 0o600
