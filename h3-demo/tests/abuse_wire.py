"""HTTP/3 and QPACK by hand, so that a test can write what no library would."""

from collections.abc import Iterator, Sequence
from enum import IntEnum

from aioquic.buffer import Buffer, BufferReadError, encode_uint_var

Field = tuple[str, str]

# RFC 9114 §7.2 and RFC 9218 §7.2.
DATA, HEADERS, CANCEL_PUSH, SETTINGS, PUSH_PROMISE, GOAWAY = 0x0, 0x1, 0x3, 0x4, 0x5, 0x7
MAX_PUSH_ID, RESERVED, PRIORITY_UPDATE = 0xD, 0x21, 0xF0700

# RFC 9114 §6.2 and RFC 9204 §4.2.
CONTROL_STREAM, PUSH_STREAM, ENCODER_STREAM, DECODER_STREAM = b"\0", b"\1", b"\2", b"\3"
RESERVED_STREAM = b"\x21"

# RFC 9204 §4.5.1: a section that needs no dynamic table.
NO_TABLE = b"\0\0"


class Code(IntEnum):
    """RFC 9114 §8.1 and RFC 9204 §6."""

    NO_ERROR = 0x100
    GENERAL_PROTOCOL_ERROR = 0x101
    INTERNAL_ERROR = 0x102
    STREAM_CREATION_ERROR = 0x103
    CLOSED_CRITICAL_STREAM = 0x104
    FRAME_UNEXPECTED = 0x105
    FRAME_ERROR = 0x106
    EXCESSIVE_LOAD = 0x107
    ID_ERROR = 0x108
    SETTINGS_ERROR = 0x109
    MISSING_SETTINGS = 0x10A
    REQUEST_REJECTED = 0x10B
    REQUEST_CANCELLED = 0x10C
    REQUEST_INCOMPLETE = 0x10D
    MESSAGE_ERROR = 0x10E
    QPACK_DECOMPRESSION_FAILED = 0x200
    QPACK_ENCODER_STREAM_ERROR = 0x201
    QPACK_DECODER_STREAM_ERROR = 0x202


def varints(*values: int) -> bytes:
    return b"".join(map(encode_uint_var, values))


def frame(kind: int, payload: bytes = b"") -> bytes:
    return varints(kind, len(payload)) + payload


def data(payload: bytes) -> bytes:
    return frame(DATA, payload)


def frames_in(stream: bytes) -> Iterator[tuple[int, bytes]]:
    """The frames that have arrived whole."""
    rest = Buffer(data=stream)
    try:
        while not rest.eof():
            yield rest.pull_uint_var(), rest.pull_bytes(rest.pull_uint_var())
    except BufferReadError:
        return


def prefixed(flags: int, bits: int, value: int) -> bytes:
    """RFC 7541 §5.1."""
    full = (1 << bits) - 1
    if value < full:
        return bytes([flags | value])
    encoded, value = [flags | full], value - full
    while value >= 0x80:
        encoded.append(0x80 | value & 0x7F)
        value >>= 7
    return bytes([*encoded, value])


def literals(fields: Sequence[Field]) -> bytes:
    """RFC 9204 §4.5.6. Each character stands for one byte."""
    return b"".join(
        prefixed(0x20, 3, len(name))
        + name.encode("latin-1")
        + prefixed(0, 7, len(value))
        + value.encode("latin-1")
        for name, value in fields
    )


def section(*fields: Field) -> bytes:
    return frame(HEADERS, NO_TABLE + literals(fields))


def target(path: str, method: str = "GET", authority: str = "localhost") -> list[Field]:
    return [(":method", method), (":scheme", "https"), (":authority", authority), (":path", path)]


def get(path: str, *fields: Field) -> bytes:
    return section(*target(path), *fields)


def post(path: str, *fields: Field) -> bytes:
    return section(*target(path, "POST"), *fields)
