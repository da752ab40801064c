"""A TCP proxy in front of a test's own Redis, which can lose connections without a word."""

import contextlib
import socket
import threading


class Proxy:
    def __init__(self, port, hidden=()):
        """`hidden` are fields of INFO, which it garbles as if the server left them out."""
        self.upstream, self._hidden = port, [f"\n{name}:".encode() for name in hidden]
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self._sockets, self._silenced = [], set()
        self.swallow_replies = self.is_cut = False
        threading.Thread(target=self._accept, daemon=True).start()

    def go_silent(self):
        """Every open connection now swallows what it is sent, as after a firewall forgot it. New ones work."""
        self._silenced = set(self._sockets)

    def cut(self):
        """No connection works, old or new, until `is_cut` is cleared."""
        self.is_cut = True
        self.go_silent()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                if self.is_cut:
                    client.close()
                    continue
                try:
                    server = socket.create_connection(("127.0.0.1", self.upstream))
                except ConnectionError:
                    client.close()
                    continue
                self._sockets += (client, server)
                for source, sink in ((client, server), (server, client)):
                    sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._pump, args=(source, sink, source is server), daemon=True).start()

    def _pump(self, source, sink, is_reply):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                for name in self._hidden:
                    data = data.replace(name, name.replace(b"_", b"-"))
                if source not in self._silenced and not (is_reply and self.swallow_replies):
                    sink.sendall(data)
        if source not in self._silenced:
            with contextlib.suppress(OSError):
                sink.shutdown(socket.SHUT_RDWR)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for one in (self._listener, *self._sockets):
            with contextlib.suppress(OSError):
                one.shutdown(socket.SHUT_RDWR)
            one.close()
