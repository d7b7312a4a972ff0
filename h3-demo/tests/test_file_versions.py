"""A validator, or a precompressed file, never stands for other contents."""

import gzip
import hashlib
import os
import time

import pytest

from clients import Http1, Http2

BUILD_TIME = (1_000_000_000, 1_000_000_000)


@pytest.fixture
def client(serve, connect):
    return connect(Http1, serve("--limit", "file_cache=0"))


def build(file, contents):
    file.write_bytes(contents)
    os.utime(file, BUILD_TIME)


@pytest.mark.parametrize("size", [1000, 700_000, 17 << 20], ids=["small", "large", "huge"])
def test_the_same_size_and_time_are_not_the_same_version(client, root, size):
    def validators(middle):
        build(root / "file", bytes(size // 2) + middle + bytes(size // 2))
        headers = client.request("/file", method="HEAD").headers
        return headers["etag"], headers["last-modified"]

    def statuses(tag, date):
        ranges = [{"range": "bytes=0-0", "if-range": known} for known in [tag, date]]
        asked = [{"if-none-match": tag}, {"if-modified-since": date}, *ranges]
        return [client.request("/file", fields).status for fields in asked]

    old = validators(b"a")
    assert statuses(*old) == [304, 304, 206, 206], "control"
    time.sleep(0.02)
    validators(b"b")
    assert statuses(*old) == [200] * 4


@pytest.mark.parametrize("size", [1000, 700_000])
def test_a_tag_is_the_same_on_every_node_and_in_every_release(client, root, size):
    (root / "file").write_bytes(bytes(size))
    digest = hashlib.sha256(bytes(size)).hexdigest()[:16].lstrip("0")
    assert client.request("/file").headers["etag"] == f'"{digest}-{size:x}"'


def test_a_deployment_that_is_rolled_back_is_news(serve, connect, tmp_path):
    for name in ["old", "new"]:
        (tmp_path / name).mkdir()
        (tmp_path / name / "file").write_text(name)
    os.utime(tmp_path / "old/file", BUILD_TIME)
    current = tmp_path / "current"
    current.symlink_to("new")
    client = connect(Http1, serve("--root", current, "--limit", "file_cache=0"))
    date = client.request("/file").headers["last-modified"]
    current.unlink()
    current.symlink_to("old")
    assert client.request("/file", {"if-modified-since": date}).body == b"old"


def test_a_stale_precompressed_file_is_passed_over(client, root):
    def coding(accepted):
        return client.request("/app.js", {"accept-encoding": accepted}).headers.get(
            "content-encoding"
        )

    build(root / "app.js", b"old")
    build(root / "app.js.gz", gzip.compress(b"old"))
    build(root / "app.js.br", b"brotli")
    assert [coding("gzip"), coding("br")] == ["gzip", "br"], "control"
    build(root / "app.js", b"new")
    assert coding("gzip") is None
    (root / "app.js").write_bytes(b"newer")
    assert [coding("gzip"), coding("br")] == [None, None]


@pytest.mark.parametrize("change", ["rename", "overwrite"])
def test_a_change_in_flight_is_noticed_even_if_the_time_is_put_back(serve, connect, root, change):
    build(root / "file", bytes(4 << 20))
    client = connect(Http2, serve())
    stream = client.begin("/file")
    client.until(lambda: client.replies[stream].body)
    if change == "rename":
        (root / "file").rename(root / "other")
    else:
        build(root / "file", b"x" * (4 << 20))
    assert client.finish(stream).is_whole == (change == "rename")
