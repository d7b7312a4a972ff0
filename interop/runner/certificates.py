"""Fills a run's /certs with ca.pem, cert.pem and priv.key."""

import datetime
import random
import string
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from runner import host
from runner.topology import SERVER_NAMES

# `openssl ecparam -genkey` puts the curve's identifier first, which trips some readers of keys.
_P256_PARAMETERS = b"-----BEGIN EC PARAMETERS-----\nBggqhkjOPQMBBw==\n-----END EC PARAMETERS-----\n"

_SIGNS_CERTIFICATES = x509.KeyUsage(
    digital_signature=False,
    content_commitment=False,
    key_encipherment=False,
    data_encipherment=False,
    key_agreement=False,
    key_cert_sign=True,
    crl_sign=False,
    encipher_only=False,
    decipher_only=False,
)


def plain(folder: Path) -> None:
    _write_chain(folder, intermediates=0, names=[*SERVER_NAMES])


def oversized(folder: Path) -> None:
    """Nine certificates, which are more than three times a client's first flight."""
    ballast = ["".join(random.choices(string.ascii_letters, k=250)) for _ in range(20)]
    _write_chain(folder, intermediates=8, names=[*SERVER_NAMES, *ballast])


def ml_dsa(folder: Path) -> None:
    options = ["--algorithm", "ml-dsa-65", "--intermediate", "--out", str(folder)]
    host.execute([host.HQRT, "cert", *options, *SERVER_NAMES])
    (folder / "key.pem").rename(folder / "priv.key")


def _write_chain(folder: Path, intermediates: int, names: list[str]) -> None:
    titles = ["root", *(f"intermediate {number + 1}" for number in range(intermediates)), "leaf"]
    keys = [ec.generate_private_key(ec.SECP256R1()) for _ in titles]
    subjects = [x509.Name.from_rfc4514_string(f"O=quic-hqrt interop {title}") for title in titles]
    now = datetime.datetime.now(datetime.timezone.utc)
    chain = []
    for depth, key in enumerate(keys):
        parent = max(depth - 1, 0)
        builder = (
            x509.CertificateBuilder()
            .subject_name(subjects[depth])
            .issuer_name(subjects[parent])
            .public_key(key.public_key())
            .serial_number(x509.random_serial_number())
            .not_valid_before(now - datetime.timedelta(hours=1))
            .not_valid_after(now + datetime.timedelta(days=10))
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False)
            .add_extension(
                x509.AuthorityKeyIdentifier.from_issuer_public_key(keys[parent].public_key()), False
            )
        )
        if key is keys[-1]:
            alternatives = x509.SubjectAlternativeName(map(x509.DNSName, names))
            builder = builder.add_extension(alternatives, critical=False)
        else:
            builder = builder.add_extension(x509.BasicConstraints(True, None), critical=True)
            builder = builder.add_extension(_SIGNS_CERTIFICATES, critical=True)
        chain.append(builder.sign(keys[parent], hashes.SHA256()).public_bytes(Encoding.PEM))
    sec1 = keys[-1].private_bytes(Encoding.PEM, PrivateFormat.TraditionalOpenSSL, NoEncryption())
    (folder / "ca.pem").write_bytes(chain[0])
    (folder / "cert.pem").write_bytes(b"".join(reversed(chain[1:])))
    (folder / "priv.key").write_bytes(_P256_PARAMETERS + sec1)
