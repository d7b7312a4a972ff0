"""What `hqrt get` sends and saves, seen from an aioquic server."""

import base64
import os
import pty
import random
import subprocess
from urllib.parse import urlencode, urlsplit

import pytest

from program import HQRT, TIMEOUT, Certificates, hqrt
from scripted_peer import ScriptedServer, reports

CONTENTS = random.Random(0).randbytes(400_000)


@pytest.fixture
def get(certificates, tmp_path):
    """Runs in `tmp_path`, with bytes on standard input."""

    def run(*arguments, stdin=b""):
        command = [HQRT, "get", "--cacert", certificates.ca, *arguments]
        result = subprocess.run(
            command, input=stdin, capture_output=True, cwd=tmp_path, timeout=TIMEOUT
        )
        result.stdout, result.stderr = result.stdout.decode(), result.stderr.decode()
        return result

    return run


@pytest.fixture
def file(tmp_path):
    path = tmp_path / "a b#c.bin"
    path.write_bytes(CONTENTS)
    return path


def redirect(peer, location, status=302, path=""):
    return f"{peer.url}{path}?{urlencode({'status': status, 'location': location})}"


def assert_fails(result, code, cause):
    [line] = result.stderr.splitlines()
    assert (result.returncode, cause in line) == (code, True), line


def test_outputs_pair_with_urls_in_order(get, peer, tmp_path):
    urls = [peer.url + path for path in ["a/one?x=/y", "two", "three", "four"]]
    assert get("-O", "-o", "second", "-sO", *urls).stdout == "/four"
    saved = {file.name: file.read_text() for file in tmp_path.iterdir()}
    assert saved == {"one": "/a/one", "second": "/two", "three": "/three"}


@pytest.mark.parametrize("name", ["..%2F..%2Fup", "%1B%5B2J", "-"])
def test_remote_name_stays_one_plain_name(get, peer, tmp_path, name):
    assert get("-O", peer.url + name).stdout == ""
    assert [file.name for file in tmp_path.iterdir()] == [name]


def test_remote_name_is_never_the_servers_choice(get, peer, tmp_path):
    get("-LO", redirect(peer, "/.bashrc", path="mine"))
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"mine": "/.bashrc"}


@pytest.mark.parametrize("path", ["", "a/", "a/%2e%2e"])
def test_remote_name_needs_a_name(get, peer, path):
    assert_fails(get("-O", peer.url + path), 23, "no file name")
    assert peer.seen == []


def test_data_keeps_its_order(get, peer):
    data = ["--data-binary", "a", "-d", "b", "--data-binary", "@-", "-d", "d"]
    result = get(*data, "-w", " %{size_upload}", peer.url, stdin=b"c\n")
    assert (peer.seen[0].body, result.stdout) == (b"a&b&c\n&d", "/ 8")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_format_file_is_read_however_it_was_saved(get, peer, tmp_path, encoding):
    (tmp_path / "format").write_text(" → %{http_code}", encoding)
    assert get("-w", "@format", peer.url).stdout == "/ → 200"


def test_large_form(get, peer, file):
    get("-L", "--data-binary", f"@{file}", redirect(peer, "/new", 307))
    assert [(r.headers[":method"], r.body) for r in peer.seen] == [("POST", CONTENTS)] * 2


def test_flags_that_are_headers(get, peer):
    result = get("-v", "-u", "me:p:w", "-e", "https://a.test/", "-r", "-5", peer.url)
    headers, secret = peer.seen[0].headers, base64.b64encode(b"me:p:w").decode()
    assert (headers["referer"], headers["range"]) == ("https://a.test/", "bytes=-5")
    assert headers["authorization"] == f"Basic {secret}"
    assert "authorization: (hidden)" in result.stderr
    assert secret not in result.stderr


def test_credentials_in_the_url(get, peer):
    result = get("-w", " %{url_effective}", peer.url.replace("//", "//me:p%40w@"))
    assert peer.seen[0].headers["authorization"] == f"Basic {base64.b64encode(b'me:p@w').decode()}"
    assert result.stdout == f"/ {peer.url}"


@pytest.mark.parametrize(
    "flags",
    [
        ["-u", "me"],
        ["-r", "a-b"],
        ["--connect-to", "a:1:b"],
        ["--max-redirs", "-2"],
        ["--upload-file", "-", "-d", "x"],
        ["-f", "--fail-with-body"],
    ],
    ids=" ".join,
)
def test_usage_error(get, peer, flags):
    assert_fails(get(*flags, peer.url), 2, flags[0])


def test_range(serve, page):
    answer = serve().fetch("-r", "4-8")
    assert (answer["http_code"], answer["body"]) == (206, page[4:9])


def test_fail_with_body(get, peer):
    result = get("--fail-with-body", peer.url + "why?status=500")
    assert_fails(result, 22, "500")
    assert result.stdout == "/why"


def test_upload(get, peer, file):
    urls = [peer.url + "up/", peer.url + "named", peer.url + "plain"]
    result = get("-T", file, "-T", file, "-w", " %{size_upload} ", *urls)
    assert result.stdout == "/up/a%20b%23c.bin 400000 /named 400000 /plain 0 "
    sent = [(r.headers[":method"], r.headers.get("content-length"), r.body) for r in peer.seen]
    assert sent == [("PUT", "400000", CONTENTS)] * 2 + [("GET", None, b"")]


def test_upload_from_standard_input(get, peer):
    assert get("-T", "-", "-w", " %{size_upload}", peer.url, stdin=CONTENTS).stdout == "/ 400000"
    assert peer.seen[0].body == CONTENTS
    assert "content-length" not in peer.seen[0].headers


def test_upload_is_finished_after_an_early_yes(get, peer, file):
    assert get("-T", file, peer.url + "hasty").returncode == 0
    assert (peer.seen[0].body, peer.seen[0].is_complete) == (CONTENTS, True)


@pytest.mark.parametrize("path", ["hasty-stop", "hasty-close"])
@pytest.mark.parametrize(
    "flags", [["-T", "large"], ["--data-binary", "@large"]], ids=["put", "post"]
)
def test_upload_that_is_cut_off_after_an_early_yes_fails(get, peer, tmp_path, path, flags):
    (tmp_path / "large").write_bytes(CONTENTS * 25)
    result = get(*flags, "-w", " %{http_code} %{exitcode}", peer.url + path)
    assert_fails(result, 55, "the upload broke off")
    assert (result.stdout, peer.seen[0].is_complete) == (f"/{path} 200 55", False)


@pytest.mark.parametrize(
    ("flags", "size"),
    [(["--data-binary", "@huge"], 10 << 30), (["-d", "@-"], 10 << 30), (["-w", "@huge"], 2 << 20)],
    ids=["file", "stdin", "format"],
)
def test_a_file_that_is_too_large_is_refused_unread(peer, tmp_path, flags, size):
    with (tmp_path / "huge").open("wb") as huge:
        huge.truncate(size)
    # Reading it would take more memory than this allows.
    script = 'ulimit -d 500000; exec "$0" get "$@" < huge'
    command = ["sh", "-c", script, HQRT, "-k", *flags, peer.url]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert_fails(result, 26, "larger than the limit of 1")
    assert peer.seen == []


# What curl 8.23 sends for each.
@pytest.mark.parametrize(
    ("typed", "sent"),
    [
        ("/f?name=it's", None),
        ("/dir\\name\\..\\x", None),
        ('/<a>`"{}|^[]?<>"`{}|^', None),
        ("/%zz%41//b/..;c?%7e=/../", None),
        ("/a?", None),
        ("?a", "/?a"),
        ("/a/../b/./c/..#d?e", "/b/"),
        ("/../a/.%2E/b/%2e", "/b/"),
        ("/\xe9?\xe9", "/%C3%A9?\xe9"),
    ],
)
def test_the_target_is_sent_as_curl_sends_it(get, peer, typed, sent):
    assert get(peer.url.rstrip("/") + typed).returncode == 0
    assert peer.seen[0].headers[":path"] == (sent or typed)


@pytest.mark.parametrize(
    ("location", "sent"),
    [
        ("/dir\\name?it's", "/dir\\name?it's"),
        ("\\\\other.test/", "/p/q/\\\\other.test/"),
        ("../x?u=https://a/b#c", "/p/x?u=https://a/b"),
        ('?q={"a":1}', '/p/q/r?q={"a":1}'),
        ("..", "/p/"),
        ("\xe9 b?\xe9 b", "/p/q/%C3%A9%20b?%C3%A9+b"),
        ("//HOST/y/../z'", "/z'"),
        ("HTTPS://u:p@HOST", "/"),
    ],
)
def test_a_redirect_is_sent_as_curl_sends_it(get, peer, location, sent):
    location = location.replace("HOST", urlsplit(peer.url).netloc)
    assert get("-L", redirect(peer, location, path="p/q/r")).returncode == 0
    assert peer.seen[1].headers[":path"] == sent
    assert "authorization" not in peer.seen[1].headers


def test_odd_urls(get, peer):
    host = urlsplit(peer.url).netloc
    assert get(f"{host}/a b?u=http://c d").returncode == 0
    assert peer.seen[0].headers[":path"] == "/a%20b?u=http://c%20d"
    assert_fails(get(peer.url + "a\tb"), 3, "control character")
    assert_fails(get(f"https://{host}\\a/"), 3, "backslash")


def test_upload_is_streamed_and_ends_at_an_early_no(get, peer, tmp_path):
    with (tmp_path / "huge").open("wb") as huge:
        huge.truncate(1 << 40)
    assert_fails(get("-fT", "huge", peer.url + "hasty?status=413"), 22, "413")
    assert peer.seen[0].headers["content-length"] == str(1 << 40)


@pytest.mark.parametrize("name", ["missing", "."])
def test_unreadable_upload(get, peer, name):
    assert_fails(get("-T", name, peer.url), 26, f"cannot read {name}")
    assert peer.seen == []


def test_redirects_are_followed_on_request(certificates, peer):
    url = redirect(peer, redirect(peer, "a/../end"))
    keys = ["http_code", "num_redirects", "num_connects", "url_effective", "redirect_url"]
    [plain], [followed] = (reports("--cacert", certificates.ca, *f, url) for f in ([], ["-L"]))
    assert [plain[key] for key in keys] == [302, 0, 1, url, redirect(peer, "a/../end")]
    assert [followed[key] for key in keys] == [200, 2, 1, peer.url + "end", None]


def test_every_head_is_shown(get, peer, tmp_path):
    result = get("-Li", "-D", "heads", redirect(peer, "/end"), peer.url + "next")
    first, last = "HTTP/3 302 \r\nlocation: /end\r\n\r\n", "HTTP/3 200 \r\n\r\n"
    assert result.stdout == f"{first}{last}/end{last}/next"
    assert (tmp_path / "heads").read_bytes().decode() == first + last + last
    assert get("-D", "-", peer.url).stdout == f"{last}/"


@pytest.mark.parametrize(
    ("flags", "requests"), [([], 51), (["--max-redirs", "0"], 1), (["--max-redirs", "2"], 3)]
)
def test_redirect_limit(get, peer, flags, requests):
    assert_fails(get("-L", *flags, peer.url + "loop"), 47, "--max-redirs")
    assert len(peer.seen) == requests


@pytest.mark.parametrize(
    ("location", "cause"),
    [("http://127.0.0.1:1/", "https://"), ("file:///none", "https://"), ("https://[", "bad URL")],
)
def test_redirect_that_cannot_be_followed(get, peer, location, cause):
    assert_fails(get("-L", redirect(peer, location)), 3, cause)
    assert get(redirect(peer, location)).returncode == 0


def test_redirect_sends_a_file_again_but_not_a_pipe(get, peer, file):
    assert get("-LT", file, redirect(peer, "/new", 308, path="hasty")).stdout == "/new"
    assert peer.seen[-1].body == CONTENTS
    assert_fails(get("-LT", "-", redirect(peer, "/new", 307), stdin=b"x"), 65, "standard input")
    assert get("-LT", "-", redirect(peer, "/new", 303), stdin=b"x").stdout == "/new"


@pytest.mark.parametrize("credentials", [["-u", "me:pw"], ["-H", "Authorization: Bearer x"]])
def test_credentials_stay_with_their_origin(get, peer, certificates, credentials):
    flags = [*credentials, "-H", "Cookie: a=b", "-H", "Host: mine.test", "-H", "X-Other: 1"]

    def private(request):
        names = {"authorization", "cookie"} & set(request.headers)
        return len(names), request.headers[":authority"] == "mine.test"

    with ScriptedServer(certificates) as other_port:
        other_host = peer.url.replace("127.0.0.1", "localhost")
        get("-L", *flags, redirect(peer, redirect(other_port, peer.url)))
        get("-L", *flags, redirect(peer, other_host))
        get("--location-trusted", *flags, redirect(peer, other_port.url))
    assert [private(r) for r in other_port.seen] == [(0, False), (2, False)]
    assert [private(r) for r in peer.seen] == [(2, True)] * 3 + [(0, False), (2, True)]
    assert other_port.seen[0].headers["x-other"] == "1"


def test_the_client_certificate_stays_with_its_origin(get, peer, serve, tmp_path, page):
    alice = Certificates.issue(tmp_path / "alice", "--client", "alice")
    private = serve("--client-ca", alice.ca)
    assert (
        "requires a client certificate"
        in get("-L", *alice.flags, redirect(peer, private.url)).stderr
    )
    assert get("--location-trusted", *alice.flags, redirect(peer, private.url)).stdout == page
    assert get("-L", *alice.flags, private.url).stdout == page


def test_automatic_referer(get, peer):
    get("-Le", ";auto", redirect(peer, "/end") + "#private")
    assert [r.headers.get("referer") for r in peer.seen] == [None, redirect(peer, "/end")]


@pytest.mark.parametrize(
    "flags",
    [
        "--connect-to localhost:1:127.0.0.1:{port}",
        "--connect-to :::{port}",
        "--connect-to LOCALHOST:::{port}",
        "--connect-to localhost:2::1 --connect-to ::: --connect-to :1::{port} --connect-to :::1",
        "--connect-to ::backend.test:{port} --resolve backend.test:{port}:127.0.0.1",
    ],
)
def test_connect_to(get, peer, flags):
    flags = flags.format(port=urlsplit(peer.url).port).split()
    assert get(*flags, "https://localhost:1/").stdout == "/"
    assert peer.seen[0].headers[":authority"] == "localhost:1"


@pytest.mark.usefixtures("ipv6")
def test_connect_to_with_ipv6(get, serve, page):
    server = serve(listen="[::1]:0")
    assert get("--connect-to", f"[::1]:1:[::1]:{server.port}", "https://[::1]:1/").stdout == page


def test_connect_to_verifies_the_name_in_the_url(get, peer):
    rule = f"::127.0.0.1:{urlsplit(peer.url).port}"
    assert_fails(get("--connect-to", rule, "https://other.test/"), 60, "mismatch")
    assert get("--connect-to", rule, "https://localhost/").returncode == 0


def test_urls_share_a_connection(get, peer):
    assert get("-w", " %{num_connects} ", *[peer.url] * 3).stdout == "/ 1 / 0 / 0 "
    assert len({id(request.connection) for request in peer.seen}) == 1


@pytest.mark.parametrize("upload", [False, True])
def test_421_on_a_used_connection_is_tried_on_a_new_one(get, peer, file, upload):
    flags = ["-T", file] * 2 if upload else []
    urls = [peer.url + "first", peer.url + "own-connection", peer.url + "last"]
    result = get(*flags, "-w", "%{stderr}%{http_code}:%{num_connects} ", *urls)
    assert result.stderr == "200:1 200:1 200:0 "
    first, refused, again, last = peer.seen
    assert first.connection is refused.connection is not again.connection is last.connection
    assert again.body == (CONTENTS if upload else b"")


def test_421_on_a_new_connection_is_the_answer(get, peer):
    result = get("-w", "%{stderr}%{http_code} ", *[peer.url + "?status=421"] * 2)
    assert (result.stderr, len(peer.seen)) == ("421 421 ", 3)


@pytest.mark.parametrize(
    ("path", "code", "cause"),
    [
        ("short", 18, "994 bytes short"),
        ("reset", 95, "H3_INTERNAL_ERROR"),
        ("bad-frame", 95, "HTTP/3 protocol"),
        ("transport-error", 96, "transport error 0xa"),
    ],
)
def test_broken_server(get, peer, path, code, cause):
    result = get(peer.url + path)
    assert_fails(result, code, cause)
    assert "\x1b" not in result.stderr


@pytest.fixture
def on_terminal(certificates):
    """Returns what appears on a terminal that is standard error and, on request, output."""

    def run(*arguments, output_too=False):
        ours, theirs = pty.openpty()
        with subprocess.Popen(
            [HQRT, "get", "--cacert", certificates.ca, "-m", "2", *arguments],
            stdin=subprocess.DEVNULL,
            stdout=theirs if output_too else subprocess.DEVNULL,
            stderr=theirs,
            env={"TERM": "xterm"},
        ):
            os.close(theirs)
            screen = b""
            try:
                while piece := os.read(ours, 4096):
                    screen += piece
            except OSError:
                pass  # Linux's way to say that the other end has closed.
            os.close(ours)
        return screen.decode()

    return run


def test_progress_of_a_long_download(on_terminal, peer):
    screen = on_terminal(peer.url + "stall")
    assert "Receiving  50% [===" in screen
    assert "6 B of 12 B" in screen


def test_progress_of_a_long_upload(on_terminal, peer):
    assert "Sending" in on_terminal("-T", "/dev/zero", peer.url)


def test_plain_progress_bar(on_terminal, peer, file):
    assert "#### 100%" in on_terminal("-#T", file, peer.url)


@pytest.mark.parametrize(
    ("flags", "output_too"), [(["-sS"], False), (["--no-progress-meter"], False), ([], True)]
)
def test_no_progress(on_terminal, peer, flags, output_too):
    screen = on_terminal(*flags, peer.url + "stall", output_too=output_too)
    error = "hqrt: (28) timed out after 2 s, with 6 bytes received\r\n"
    assert screen.removeprefix("/stall") == error


def test_no_progress_in_a_pipe(certificates, peer):
    flags = ("--cacert", certificates.ca, "-#m", "1")
    assert_fails(hqrt("get", *flags, peer.url + "stall", env={"TERM": "xterm"}), 28, "timed out")
