"""Lists and watches, which is all that `gpu-scaler serve` needs of a Kubernetes API server."""

import contextlib
import json
import re
import socket
import urllib.parse
from typing import Any

Json = dict[str, Any]
NAMESPACE = "default"


class Api:
    def __init__(self) -> None:
        self.objects: dict[str, dict[str, Json]] = {}
        self.watches: dict[str, socket.socket] = {}
        self.version = 1

    def answer(self, target: str, connection: socket.socket) -> bytes | None:
        path, _, query = target.partition("?")
        resource = path.rpartition("/")[2]
        if "timeoutSeconds" in query:
            # The scaler asks whether its watch has missed anything. Every event is sent at once, so it has not.
            return b""
        if "watch=true" in query:
            connection.sendall(b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n")
            self.watches[resource] = connection
            return None
        named = re.search(r"metadata\.name=([^,&]+)", urllib.parse.unquote(query))
        items = [item for name, item in self.objects.get(resource, {}).items() if not named or name == named[1]]
        return json.dumps({"metadata": {"resourceVersion": str(self.version)}, "items": items}).encode()

    def put(self, resource: str, name: str, spec: Json, status: Json, **metadata: Any) -> None:
        self.version += 1
        metadata |= {"name": name, "uid": name, "namespace": NAMESPACE, "resourceVersion": str(self.version)}
        item = self.objects.setdefault(resource, {})[name] = {"metadata": metadata, "spec": spec, "status": status}
        self.send(resource, "MODIFIED", item)

    def delete(self, resource: str, name: str) -> None:
        self.send(resource, "DELETED", self.objects[resource].pop(name))

    def bookmark(self, resource: str) -> None:
        mark = {"apiVersion": "v1", "kind": "Any", "metadata": {"resourceVersion": str(self.version)}}
        self.send(resource, "BOOKMARK", mark)

    def send(self, resource: str, kind: str, item: Json) -> None:
        if watch := self.watches.get(resource):
            line = json.dumps({"type": kind, "object": item}).encode() + b"\n"
            # The scaler may have closed the watch, or exited, which `Process.is_idle` reports.
            with contextlib.suppress(OSError):
                watch.sendall(b"%x\r\n%s\r\n" % (len(line), line))
