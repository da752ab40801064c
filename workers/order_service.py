"""An unreliable service for the order flow, on loopback. It records every call and every write."""

import json
import random
import threading
from contextlib import suppress
from dataclasses import dataclass
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

DEFAULT_PORT = 8700


@dataclass
class Write:
    """A reservation, a charge or a shipment."""

    id: str
    collection: str
    order: str
    cents: int
    reversed: bool = False


@dataclass(frozen=True)
class Call:
    """A request, and the fault that it met: "", "dropped before", "dropped after" or "refused"."""

    method: str
    collection: str
    key: str
    fault: str


class OrderService(ThreadingHTTPServer):
    """Drops the fraction `drops` of connections, half of them after acting, and refuses `refusals` of shipments."""

    request_queue_size = 1024

    def __init__(self, port: int = 0, *, drops: float = 0.2, refusals: float = 0.1, seed: int | None = None) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.drops, self.refusals = drops, refusals
        self.calls: list[Call] = []
        self.writes: dict[str, Write] = {}
        self._by_key: dict[str, Write] = {}
        self._random = random.Random(seed)
        self._lock = threading.Lock()

    def answer(self, method: str, path: str, key: str, body: bytes) -> tuple[HTTPStatus, str] | None:
        """The status and the write's id, or `None` to drop the connection."""
        collection, _, name = path.strip("/").partition("/")
        with self._lock:
            fault = self._random.choice(["dropped before", "dropped after"]) if self._chance(self.drops) else ""
            if not fault and (method, collection) == ("POST", "shipments") and self._chance(self.refusals):
                fault = "refused"
            self.calls.append(Call(method, collection, key, fault))
            write = self._act(method, collection, name, key, body) if fault in ("", "dropped after") else None
        if fault:
            return (HTTPStatus.UNPROCESSABLE_ENTITY, "") if fault == "refused" else None
        return (HTTPStatus.OK, write.id) if write else (HTTPStatus.NOT_FOUND, "")

    def _chance(self, fraction: float) -> bool:
        return self._random.random() < fraction

    def _act(self, method: str, collection: str, name: str, key: str, body: bytes) -> Write | None:
        if method == "GET":
            return self._by_key.get(name)
        if method == "DELETE":
            if write := self.writes.get(name):
                write.reversed = True
            return write
        if method == "POST" or key not in self._by_key:
            order = json.loads(body)
            write = Write(f"{collection}-{len(self.writes) + 1}", collection, order["id"], order["cents"])
            self.writes[write.id] = self._by_key[key] = write
        return self._by_key[key]


class _Handler(BaseHTTPRequestHandler):
    server: OrderService

    def _handle(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if reply := self.server.answer(self.command, self.path, self.headers.get("Idempotency-Key", ""), body):
            self.send_response(reply[0])
            self.end_headers()
            self.wfile.write(json.dumps({"id": reply[1]}).encode())

    do_GET = do_PUT = do_POST = do_DELETE = _handle

    def log_message(self, format: str, *args: object) -> None:
        """The service keeps its own record."""


if __name__ == "__main__":
    with OrderService(DEFAULT_PORT) as service, suppress(KeyboardInterrupt):
        print(f"The order service is at {service.url}")
        service.serve_forever()
