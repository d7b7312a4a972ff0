"""ngtcp2's example client, as a classical peer."""

import random
import shutil

import pytest

from program import run

pytestmark = pytest.mark.skipif(
    not shutil.which("gtlsclient"), reason="needs gtlsclient, from Debian's ngtcp2-client"
)


@pytest.fixture
def download(tmp_path, root):
    """Fetches a file and checks its bytes. The session is kept between calls."""
    contents = random.Random(0).randbytes(200_000)
    (root / "file").write_bytes(contents)

    def run_client(server):
        result = run(
            "gtlsclient",
            # Later releases of GnuTLS have ML-KEM.
            "--groups=-GROUP-ALL:+GROUP-X25519",
            f"--session-file={tmp_path / 'session'}",
            f"--tp-file={tmp_path / 'parameters'}",
            f"--download={tmp_path}",
            *("--exit-on-all-streams-close", "--no-quic-dump", "--no-http-dump"),
            *("127.0.0.1", str(server.port), server.url + "file"),
        )
        assert result.returncode == 0, result.stderr
        assert (tmp_path / "file").read_bytes() == contents
        (tmp_path / "file").unlink()

    return run_client


@pytest.mark.parametrize(
    ("flags", "is_early"), [([], False), (["--classical-early-data"], True)], ids=["default", "on"]
)
def test_a_resumed_connection_has_early_data_only_by_choice(serve, download, flags, is_early):
    server = serve("-v", *flags)
    download(server)
    download(server)
    server.wait_for("resumed")
    requests = server.wait_for(r"(?s)GET /file 200( \(early\))?\n.*GET /file 200( \(early\))?")
    assert [bool(mark) for mark in requests.groups()] == [False, is_early]
