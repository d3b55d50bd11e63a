"""KEDA's calls, as in externalscaler.proto. A gRPC library's threads and timers would run on the machine's clock."""

import socket
import struct
from collections.abc import Callable

from .api import NAMESPACE
from .cluster import NAME

DATA, HEADERS, RST_STREAM, SETTINGS = 0, 1, 3, 4
END_STREAM, END_HEADERS = 1, 4
PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
GRPC_PREFIX = struct.Struct(">xI")


class CallError(Exception):
    """The scaler answered with an error, or not at all."""


def field(number: int, *parts: bytes) -> bytes:
    """A protobuf field of under 16 KiB."""
    size = sum(map(len, parts))
    return bytes([number << 3 | 2, *([size] if size < 128 else [size & 127 | 128, size >> 7])]) + b"".join(parts)


def frame(kind: int, flags: int, stream: int, payload: bytes) -> bytes:
    return len(payload).to_bytes(3) + bytes([kind, flags]) + stream.to_bytes(4) + payload


def last_double(message: bytes) -> float:
    """Both answers end in a double with the field number 3, which protobuf leaves out if it is 0."""
    return float(struct.unpack("<d", message[-8:])[0]) if message[-9:-8] == b"\x19" else 0.0


class Keda:
    def __init__(self, port: int, trigger: dict[str, str], settle: Callable[[], None]) -> None:
        self.port, self.settle = port, settle
        pairs = (field(3, field(1, key.encode()), field(2, value.encode())) for key, value in trigger.items())
        self.object = b"".join([field(1, NAME.encode()), field(2, NAMESPACE.encode()), *pairs])

    def target(self) -> float:
        return last_double(self.call("GetMetricSpec", self.object))

    def value(self) -> float | None:
        """None for an empty list, with which the HPA keeps its replicas."""
        message = self.call("GetMetrics", field(1, self.object))
        return last_double(message) if message else None

    def call(self, method: str, message: bytes) -> bytes:
        headers = {":method": "POST", ":scheme": "http", ":path": f"/externalscaler.ExternalScaler/{method}"}
        headers |= {":authority": "rig", "content-type": "application/grpc", "te": "trailers"}
        literals = "".join(f"\0{len(key):c}{key}{len(value):c}{value}" for key, value in headers.items()).encode()
        body = frame(DATA, END_STREAM, 1, GRPC_PREFIX.pack(len(message)) + message)
        with socket.socket() as connection:
            connection.settimeout(3)  # It runs only while the scaler is idle.
            try:
                connection.connect(("127.0.0.1", self.port))
                connection.sendall(
                    PREFACE + frame(SETTINGS, 0, 0, b"") + frame(HEADERS, END_HEADERS, 1, literals) + body
                )
                self.settle()
                return read_message(connection)
            except OSError as error:
                raise CallError(f"{method}: {error}") from error


def read_message(connection: socket.socket) -> bytes:
    """A call that fails ends with no DATA, so no header has to be decoded."""
    data = b""
    with connection.makefile("rb") as frames:
        while head := frames.read(9):
            kind, flags, payload = head[3], head[4], frames.read(int.from_bytes(head[:3]))
            if kind == DATA:
                data += payload
            if kind == RST_STREAM or (kind == HEADERS and flags & END_STREAM):
                break
    if not data:
        raise CallError("the scaler answered with an error")
    return data[GRPC_PREFIX.size :]
