"""An HTTP service on 127.0.0.1 that answers from a script and counts the writes that it applied."""

import contextlib
import json
import socket
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler


@dataclass
class Reply:
    """Without a status, `body` is all that is sent before the connection closes."""

    status: int | None = None
    headers: dict = field(default_factory=dict)
    body: bytes | dict = b""
    applied: bool = False
    hangs: bool = False
    then_down: bool = False  # later connections are refused


LOST = Reply(applied=True)


def see_other(location="/receipt"):
    return Reply(303, {"Location": location}, applied=True)


class _Handler(BaseHTTPRequestHandler):
    def answer(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        reply = self.server.take(self.command)
        if reply.hangs:
            self.rfile.read()  # until the client gives up
        body = reply.body if isinstance(reply.body, bytes) else json.dumps(reply.body).encode()
        if reply.status:
            self.send_response_only(reply.status)
            usual = {"Content-Length": len(body), "Content-Type": "application/json", "Connection": "close"}
            for name, value in (usual | reply.headers).items():
                self.send_header(name, value)
            self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST = do_PUT = do_DELETE = answer


class Service:
    """Gives `replies` in order, and then the last one again."""

    def __init__(self, *replies):
        self.replies, self.methods, self.effects = replies, [], 0
        self._socket = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._socket.getsockname()[1]}"
        threading.Thread(target=self._serve, daemon=True).start()

    def take(self, method):
        reply = self.replies[min(len(self.methods), len(self.replies) - 1)]
        self.methods.append(method)
        self.effects += reply.applied
        if reply.then_down:
            self._stop_listening()
        return reply

    def _serve(self):
        while True:
            try:
                connection, address = self._socket.accept()
            except OSError:
                return
            with connection, contextlib.suppress(ConnectionError):
                _Handler(connection, address, self)

    def _stop_listening(self):
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._stop_listening()
        self._socket.close()


@contextlib.contextmanager
def refusing_port():
    """A port that nothing listens on, and that nothing else can take meanwhile."""
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield bound.getsockname()[1]


@contextlib.contextmanager
def jammed_port():
    """A port whose backlog is full, so that connecting to it times out."""
    with socket.create_server(("127.0.0.1", 0), backlog=0) as server, socket.create_connection(server.getsockname()):
        yield server.getsockname()[1]
