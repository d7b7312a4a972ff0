"""What `hqrt serve --root` answers. test_serve.py has more on what it hides."""

import gzip
import os
import random
import threading
import time

import pytest

from clients import Http1, Http2

SIZES = pytest.mark.parametrize("size", [1000, 700_000], ids=["small", "large"])


@pytest.fixture
def client(serve, connect):
    return connect(Http1, serve())


def test_each_version_serves_indexes_and_types(serve, connect, any_http, root, page):
    types = {
        "a.css": "text/css",
        "a.js": "text/javascript",
        "a.wasm": "application/wasm",
        "a b.svg": "image/svg+xml",
        "a": "application/octet-stream",
    }
    for name in types:
        (root / name).write_text(name)
    (root / "empty").touch()
    client = connect(any_http, serve())
    assert client.request("/").body.decode() == page
    assert client.request("/empty").is_whole
    for name, expected in types.items():
        reply = client.request("/" + name.replace(" ", "%20"))
        assert (reply.body.decode(), reply.headers["content-type"]) == (name, expected)


@SIZES
def test_head(serve, connect, root, size):
    (root / "file").write_bytes(bytes(size))
    server = serve()
    for kind in [Http1, Http2]:
        reply = connect(kind, server).request("/file", method="HEAD")
        assert (reply.body, reply.headers["content-length"]) == (b"", str(size))
    report = server.fetch("-I", path="file")
    assert f"content-length: {size}" in report["body"]
    assert (report["exitcode"], report["size_download"]) == (0, 0)


def test_folders(client, root):
    (root / "docs").mkdir()
    (root / "docs/index.html").write_text("docs")
    (root / "bare").mkdir()
    moved = client.request("/docs?x=1")
    assert (moved.status, moved.headers["location"]) == (307, "/docs/?x=1")
    assert client.request("/docs/").body == b"docs"
    for path in ["/bare/", "//docs", "/index.html/", "/%00", "/%ff", "/" + "a" * 5000]:
        assert client.request(path).status == 404, path
    refused = client.request("/", method="POST")
    assert (refused.status, refused.headers["allow"]) == (405, "GET,HEAD")


@SIZES
def test_conditions(client, root, size):
    (root / "file").write_bytes(bytes(size))
    headers = client.request("/file").headers
    tag, date, past = headers["etag"], headers["last-modified"], "Sat, 01 Jan 2000 00:00:00 GMT"
    cases = [
        ({"if-none-match": tag}, 304),
        ({"if-none-match": f'"other", W/{tag}'}, 304),
        ({"if-none-match": '"other"', "if-modified-since": date}, 200),
        ({"if-modified-since": date}, 304),
        ({"if-modified-since": past}, 200),
        ({"if-match": tag}, 200),
        ({"if-match": '"other"'}, 412),
        ({"if-unmodified-since": past}, 412),
        ({"range": "bytes=0-0", "if-range": tag}, 206),
        ({"range": "bytes=0-0", "if-range": date}, 206),
        ({"range": "bytes=0-0", "if-range": '"other"'}, 200),
        ({"range": "bytes=0-0", "if-range": "nonsense"}, 200),
    ]
    for asked, status in cases:
        assert client.request("/file", asked).status == status, asked
    assert client.request("/file", {"if-none-match": tag}).headers["etag"] == tag


@SIZES
def test_ranges(client, root, size):
    data = random.Random(1).randbytes(size)
    (root / "file").write_bytes(data)
    parts = {"5-9": (5, 10), "500-": (500, size), "-7": (size - 7, size), "-9999999": (0, size)}
    for asked, (start, end) in {**parts, "1-" + "9" * 30: (1, size)}.items():
        reply = client.request("/file", {"range": f"bytes={asked}"})
        assert (reply.status, reply.body) == (206, data[start:end]), asked
        assert reply.headers["content-range"] == f"bytes {start}-{end - 1}/{size}"
    for asked in [f"{size}-", "-0"]:
        reply = client.request("/file", {"range": f"bytes={asked}"})
        assert (reply.status, reply.headers["content-range"]) == (416, f"bytes */{size}")
    for ignored in ["bytes=9-5", "bytes=0-1,5-6", "lines=1-2", "bytes=a-b"]:
        assert client.request("/file", {"range": ignored}).body == data


def test_precompressed_files(client, root, page):
    (root / "index.html.gz").write_bytes(gzip.compress(page.encode()))
    (root / "index.html.br").write_text("brotli")
    (root / "index.html.zst").write_text("zstandard")
    codings = {
        "gzip": "gzip",
        "gzip, deflate, br, zstd": "br",
        "br;q=0.5, ZSTD": "zstd",
        "br;q=0, *": "zstd",
        "gzip;q=0": None,
        "deflate": None,
    }
    tags = {}
    for asked, coding in codings.items():
        headers = client.request("/", {"accept-encoding": asked}).headers
        assert headers.get("content-encoding") == coding, asked
        assert (headers["content-type"], headers["vary"]) == ("text/html", "accept-encoding")
        tags[coding] = headers["etag"]
    assert len({*tags.values()}) == 4
    assert gzip.decompress(client.request("/", {"accept-encoding": "gzip"}).body).decode() == page


@pytest.mark.parametrize(("target", "is_served"), [("root/copy", True), ("secret", False)])
def test_no_index_or_precompressed_file_leads_out(client, root, tmp_path, target, is_served):
    (tmp_path / target).write_text("target")
    (root / "docs").mkdir()
    for link in ["index.html.gz", "docs/index.html"]:
        (root / link).symlink_to(tmp_path / target)
    for path in ["/", "/docs/"]:
        assert (client.request(path, {"accept-encoding": "gzip"}).body == b"target") == is_served


def test_no_spelling_of_a_path_leads_out(client, root, tmp_path):
    for path in [tmp_path / "secret", root / ".env"]:
        path.write_text("secret")
    (root / "to-dotfile").symlink_to(".env")
    (root / "loop").symlink_to("loop")
    os.mkfifo(root / "pipe")
    paths = ["/../secret", "/%2e%2e/secret", "/..\\secret", f"/%2f{tmp_path}/secret"]
    for path in [*paths, f"/{tmp_path}/secret", "/./.env", "/to-dotfile", "/loop", "/pipe"]:
        assert client.request(path).status == 404, path


def test_a_link_swapped_in_during_the_lookup_leads_nowhere(serve, connect, root, tmp_path):
    for folder, text in [(root / "real", "public"), (tmp_path / "outside", "secret")]:
        folder.mkdir()
        (folder / "file").write_text(text)
    (root / "link").symlink_to(tmp_path / "outside")
    client, is_done = connect(Http1, serve("--limit", "file_cache=0")), threading.Event()

    def swap():
        while not is_done.is_set():
            for name in ["real", "link"]:
                (root / name).rename(root / "folder")
                os.sched_yield()
                (root / "folder").rename(root / name)

    swapper = threading.Thread(target=swap)
    swapper.start()
    try:
        bodies = {client.request("/folder/file").body for _ in range(3000)}
    finally:
        is_done.set()
        swapper.join()
    assert bodies <= {b"public", b"Not found\n"}
    (root / "real").rename(root / "folder")
    assert client.request("/folder/file").body == b"public"


def test_a_hot_file_is_never_stale_for_more_than_a_second(client, root):
    file = root / "hot"
    file.write_text("old")
    old_tag, written = client.request("/hot").headers["etag"], file.stat().st_mtime_ns
    file.write_text("new")
    os.utime(file, ns=(written, written))
    time.sleep(1)
    assert client.request("/hot", {"if-none-match": old_tag}).body == b"new"

    file.unlink()
    deadline = time.monotonic() + 1
    while time.monotonic() < deadline:
        client.request("/hot")
    assert client.request("/hot").status == 404


def test_a_root_that_is_a_link_follows_a_deployment(serve, connect, root, tmp_path, page):
    (tmp_path / "current").symlink_to(root)
    (tmp_path / "next").mkdir()
    (tmp_path / "next/new").write_text("new")
    client = connect(Http1, serve("--root", tmp_path / "current"))
    assert client.request("/").body.decode() == page
    (tmp_path / "current").unlink()
    (tmp_path / "current").symlink_to(tmp_path / "next")
    assert client.request("/new").body == b"new"


@pytest.mark.parametrize("change", ["none", "replace", "truncate", "overwrite"])
def test_a_file_that_is_written_to_while_it_is_sent_never_looks_whole(serve, connect, root, change):
    file, data = root / "file", bytes(4 << 20)
    file.write_bytes(data)
    os.utime(file, (0, 0))
    client = connect(Http2, serve())
    stream = client.begin("/file")
    client.until(lambda: client.replies[stream].body)
    if change == "replace":
        file.unlink()
    if change != "none":
        file.write_bytes(b"x" * (10 if change == "truncate" else len(data)))
    reply = client.finish(stream)
    assert reply.is_whole == (change in ["none", "replace"])
    assert not reply.is_whole or reply.body == data


def test_the_servers_own_files_are_hidden(serve, connect, config, certificates, tmp_path):
    path = config(f"""
        [[host]]
        names = ["*"]
        cert = "{certificates.cert}"
        key = "{certificates.key}"
        root = "."
    """)
    server = serve("--config", path, "--qlog-dir", tmp_path)
    (tmp_path / "copy.toml").write_text(path.read_text())
    rotated = tmp_path / f"{server.access_log.name}.1"
    rotated.touch()
    server.fetch()
    client = connect(Http1, server)
    for own in [path, server.access_log, rotated, next(tmp_path.glob("*.sqlog"))]:
        assert client.request("/" + own.name).status == 404, own
    assert client.request("/copy.toml").status == 200


def test_text_that_needs_it_says_that_it_is_utf_8(client, root):
    for encoding, expected in [("utf-8", "text/plain; charset=utf-8"), ("latin-1", "text/plain")]:
        (root / f"{encoding}.txt").write_text("naïve", encoding)
        assert client.request(f"/{encoding}.txt").headers["content-type"] == expected
