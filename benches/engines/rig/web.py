"""An HTTP server that works only inside `serve`, so the bench knows when every request has been answered."""

import select
import socket
from collections.abc import Callable
from dataclasses import dataclass

# Gives the body for a GET of a path, or None once it has taken the connection over.
Handler = Callable[[str, socket.socket], bytes | None]


@dataclass
class Peer:
    socket: socket.socket
    handler: Handler
    is_listener: bool = False
    unread: bytes = b""


class Web:
    def __init__(self) -> None:
        self.poll = select.epoll()
        self.peers: dict[int, Peer] = {}

    def listen(self, host: str, port: int, handler: Handler) -> int:
        """Returns the port."""
        listener = socket.create_server((host, port))
        self.add(Peer(listener, handler, is_listener=True))
        return int(listener.getsockname()[1])

    def stop_listening(self, host: str) -> None:
        """Also ends the open connections to that address."""
        for peer in [peer for peer in self.peers.values() if peer.socket.getsockname()[0] == host]:
            self.drop(peer)

    def close(self) -> None:
        for peer in list(self.peers.values()):
            self.drop(peer)
        self.poll.close()

    def add(self, peer: Peer) -> None:
        self.peers[peer.socket.fileno()] = peer
        self.poll.register(peer.socket, select.EPOLLIN)

    def drop(self, peer: Peer) -> None:
        del self.peers[peer.socket.fileno()]
        self.poll.unregister(peer.socket)
        peer.socket.close()

    def wait(self, seconds: float) -> None:
        """Until there is something to serve. epoll's own timeout would round up to a millisecond."""
        select.select([self.poll], [], [], seconds)

    def serve(self) -> bool:
        """Answers whatever has been asked, and returns whether there was anything."""
        ready = [self.peers[descriptor] for descriptor, _ in self.poll.poll(0)]
        for peer in ready:
            if peer.is_listener:
                connection = peer.socket.accept()[0]
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self.add(Peer(connection, peer.handler))
                continue
            try:
                self.read(peer)
            except ConnectionError:
                self.drop(peer)
        return bool(ready)

    def read(self, peer: Peer) -> None:
        if not (data := peer.socket.recv(65536)):
            raise ConnectionResetError
        peer.unread += data
        if b"\r\n\r\n" not in peer.unread:
            return
        (method, target, _), peer.unread = peer.unread.split(b" ", 2), b""
        if method != b"GET":
            peer.socket.sendall(b"HTTP/1.1 404 Not Found\r\nconnection: close\r\ncontent-length: 0\r\n\r\n")
            self.drop(peer)
        elif (body := peer.handler(target.decode(), peer.socket)) is not None:
            peer.socket.sendall(b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n%s" % (len(body), body))
