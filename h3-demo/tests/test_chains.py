"""Which names and chains `hqrt get` accepts, beside curl. Both ask the same server."""

import datetime
import ipaddress
import shutil
from dataclasses import dataclass

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from program import Certificates, fetch, hqrt, run

CURL = shutil.which("curl")
NOW = datetime.datetime.now(datetime.timezone.utc)
CURRENT, EXPIRED, FUTURE = (-1, 30), (-30, -1), (1, 60)
AUTHORITY = x509.BasicConstraints(ca=True, path_length=None)


@dataclass
class Issued:
    certificate: x509.Certificate
    key: ec.EllipticCurvePrivateKey


def issue(name, issuer=None, *extensions, days=CURRENT, key=None, has_key_ids=True):
    key = key or ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])
    signer = issuer.key if issuer else key
    start, end = (NOW + datetime.timedelta(days=day) for day in days)
    builder = x509.CertificateBuilder(
        issuer.certificate.subject if issuer else subject,
        subject,
        key.public_key(),
        x509.random_serial_number(),
        start,
        end,
    )
    ids = [
        x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
        x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()),
    ]
    for extension in [*extensions, *(ids if has_key_ids else [])]:
        builder = builder.add_extension(extension, isinstance(extension, x509.BasicConstraints))
    return Issued(builder.sign(signer, hashes.SHA256()), key)


def names(*texts):
    def general(text):
        try:
            return x509.IPAddress(ipaddress.ip_address(text))
        except ValueError:
            return x509.RFC822Name(text) if "@" in text else x509.DNSName(text)

    return x509.SubjectAlternativeName([general(text) for text in texts])


def pem(chain):
    return b"".join(one.certificate.public_bytes(serialization.Encoding.PEM) for one in chain)


@pytest.fixture
def verdicts(serve, tmp_path):
    """Whether we, and curl if there is one, accept the chain `sent`."""

    def ask(sent, trusted, host="a.test"):
        files = Certificates.at(tmp_path)
        files.ca.write_bytes(pem(trusted))
        files.cert.write_bytes(pem(sent))
        files.key.write_bytes(
            sent[0].key.private_bytes(
                serialization.Encoding.PEM,
                serialization.PrivateFormat.PKCS8,
                serialization.NoEncryption(),
            )
        )
        server = serve(identity=files)
        url, route = f"https://{host}/", ["--connect-to", f"::{server.address}"]
        ours = fetch(url, files.ca, *route)
        assert ours["exitcode"] in (0, 60), ours
        if not CURL:
            return ours["exitcode"] == 0, None
        theirs = run(CURL, "-q", "-sSg", "--noproxy", "*", "--cacert", files.ca, *route, url)
        # A bad signature is 35.
        assert theirs.returncode in (0, 35, 60), theirs.stderr
        return ours["exitcode"] == 0, theirs.returncode == 0

    return ask


def assert_like_curl(verdicts, expected):
    ours, curls = verdicts
    assert ours == expected
    if curls is None:
        pytest.skip("there is no curl to compare with")
    assert curls == expected


def chains():
    site = names("a.test")
    root = issue("root", None, AUTHORITY)
    old_root = issue("root", None, AUTHORITY, days=EXPIRED, key=root.key)
    next_root = issue("root", None, AUTHORITY, days=FUTURE, key=root.key)
    namesake = issue("root", None, AUTHORITY)
    middle = issue("middle", root, AUTHORITY)
    old_middle = issue("middle", root, AUTHORITY, days=EXPIRED, key=middle.key)
    lower = issue("lower", middle, AUTHORITY)
    elder = issue("elder", None, AUTHORITY)
    dead_elder = issue("elder", None, AUTHORITY, days=EXPIRED, key=elder.key)
    cross = issue("root", elder, AUTHORITY, key=root.key)
    old_cross = issue("root", elder, AUTHORITY, days=EXPIRED, key=root.key)
    leaf, deep = issue("leaf", middle, site), issue("leaf", lower, site)
    alone = issue("alone", None, site, x509.BasicConstraints(ca=False, path_length=None))
    short = issue("root", None, x509.BasicConstraints(ca=True, path_length=0), key=root.key)
    for_clients = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.CLIENT_AUTH])
    staff = issue("staff", root, AUTHORITY, for_clients)
    fenced = issue("fenced", root, AUTHORITY, x509.NameConstraints([x509.DNSName("b.test")], None))
    accepted = {
        "plain": ([leaf, middle], [root]),
        "expired root before its renewal": ([leaf, middle], [old_root, root]),
        "expired root after its renewal": ([leaf, middle], [root, old_root]),
        "future root first": ([leaf, middle], [next_root, root]),
        "root of the same name first": ([leaf, middle], [namesake, root]),
        "expired intermediate before its renewal": ([leaf, old_middle, middle], [root]),
        "expired intermediate sent, renewal trusted": ([leaf, old_middle], [root, middle]),
        "out of order": ([deep, middle, lower], [root]),
        "duplicates and unrelated certificates": ([leaf, elder, middle, middle, old_cross], [root]),
        "root sent": ([leaf, middle, root], [root]),
        "expired root sent": ([leaf, middle, old_root], [root]),
        "cross-signed, elder trusted": ([leaf, middle, cross], [elder]),
        "cross-signed by an expired elder": ([leaf, middle, cross], [dead_elder, root]),
        "expired cross-signature": ([leaf, middle, old_cross], [elder, root]),
        "expired cross-signature trusted": ([leaf, middle], [old_cross, elder, root]),
        "intermediate trusted": ([leaf, middle], [middle]),
        "intermediate trusted and not sent": ([leaf], [middle]),
        "intermediate trusted beside its expired root": ([leaf], [old_root, middle]),
        "leaf trusted": ([leaf, middle], [leaf]),
        "self-signed and trusted": ([alone], [alone]),
    }
    refused = {
        "only an expired root": ([leaf, middle], [old_root]),
        "only an expired intermediate": ([leaf, old_middle], [root]),
        "only a root of the same name": ([leaf, middle], [namesake]),
        "expired leaf trusted": ([old := issue("leaf", middle, site, days=EXPIRED)], [old]),
        "missing intermediate": ([leaf], [root]),
        "root sent and not trusted": ([leaf, middle, root], [elder]),
        "self-signed": ([alone], [root]),
        "issued by a leaf": ([issue("forged", leaf, site), leaf, middle], [root]),
        "issued by a trusted leaf": ([issue("forged", alone, site)], [alone]),
        "past the root's path length": ([leaf, middle], [short]),
        "issued by an authority for clients": ([issue("leaf", staff, site)], [staff]),
        "outside name constraints": ([issue("leaf", fenced, site), fenced], [root]),
        "common name outside name constraints": (
            [issue("a.test", fenced, names("x@b.test")), fenced],
            [root],
        ),
    }
    return [
        pytest.param(*case, expected, id=name)
        for cases, expected in [(accepted, True), (refused, False)]
        for name, case in cases.items()
    ]


@pytest.mark.parametrize(("sent", "trusted", "expected"), chains())
def test_chain(verdicts, sent, trusted, expected):
    assert_like_curl(verdicts(sent, trusted), expected)


@pytest.mark.parametrize(
    ("common_name", "listed", "host", "expected"),
    [
        ("x", ["a.test"], "A.Test", True),
        ("x", ["A.TEST"], "a.test", True),
        ("x", ["a.test"], "a.test.", True),
        ("x", ["*.a.test"], "www.a.test.", True),
        ("x", ["*.a.test."], "www.a.test", True),
        ("x", ["my_box.a.test"], "my_box.a.test", True),
        ("x", ["*.a.test"], "my_box.a.test", True),
        ("x", ["*.my_net.test"], "www.my_net.test", True),
        ("x", ["*.a.test"], "xn--bcher-kva.a.test", True),
        ("x", ["192.0.2.1"], "192.0.2.1", True),
        ("x", ["2001:db8::1"], "[2001:DB8:0::1]", True),
        ("a.test", [], "a.test", True),
        ("*.a.test", [], "www.a.test", True),
        ("192.0.2.1", [], "192.0.2.1", True),
        ("a.test", ["admin@a.test"], "a.test", True),
        ("a.test", ["b.test"], "a.test", False),
        ("a.test", ["192.0.2.1"], "a.test", False),
        ("b.test", [], "a.test", False),
        ("x", ["*.a.test"], "a.test", False),
        ("x", ["*.a.test"], "x.y.a.test", False),
        ("x", ["*.test"], "a.test", False),
        ("x", ["www.*.test"], "www.a.test", False),
        ("x", ["*.0.2.1"], "192.0.2.1", False),
        ("x", ["192.0.2.2"], "192.0.2.1", False),
    ],
    ids=str,
)
def test_name(verdicts, common_name, listed, host, expected):
    root = issue("root", None, AUTHORITY)
    leaf = issue(common_name, root, *([names(*listed)] if listed else []))
    assert_like_curl(verdicts([leaf], [root], host), expected)


@pytest.mark.parametrize("order", [1, -1])
def test_roots_that_only_their_signatures_tell_apart(verdicts, order):
    roots = [issue("root", None, AUTHORITY, has_key_ids=False) for _ in range(2)]
    leaf = issue("leaf", roots[0], names("a.test"), has_key_ids=False)
    assert verdicts([leaf], roots[::order])[0]


def test_a_maze_of_intermediates_is_refused(verdicts):
    first = issue("maze", issue("nobody", None, AUTHORITY), AUTHORITY)
    other = issue("other", first, AUTHORITY)
    maze = [issue("maze", other, AUTHORITY, key=first.key) for _ in range(15)]
    maze += [issue("other", first, AUTHORITY, key=other.key) for _ in range(15)]
    leaf = issue("leaf", first, names("a.test"))
    assert not verdicts([leaf, *maze], [issue("root", None, AUTHORITY)])[0]


def test_a_folder_of_roots_with_an_expired_one_first(serve, verdicts, openssl, tmp_path):
    root = issue("root", None, AUTHORITY)
    old_root = issue("root", None, AUTHORITY, days=EXPIRED, key=root.key)
    verdicts([issue("leaf", root, names("127.0.0.1"))], [root], "127.0.0.1")
    files, folder = Certificates.at(tmp_path), tmp_path / "roots"
    digest = openssl("x509", "-noout", "-subject_hash", "-in", files.ca).stdout.strip()
    folder.mkdir()
    files.ca.write_bytes(pem([issue("another", None, AUTHORITY)]))
    url, env = serve(identity=files).url, {"SSL_CERT_FILE": files.ca, "SSL_CERT_DIR": folder}
    for number, (added, exit_code) in enumerate([(old_root, 60), (root, 0)]):
        (folder / f"{digest}.{number}").write_bytes(pem([added]))
        assert hqrt("get", url, env=env).returncode == exit_code
