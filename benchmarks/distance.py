"""A TCP relay on loopback that delays both directions: `python -m benchmarks.distance PORT TARGET_PORT SECONDS`."""

import socket
import sys
import threading
import time


def _relay(source: socket.socket, sink: socket.socket, delay: float) -> None:
    try:
        while data := source.recv(1 << 20):
            time.sleep(delay)
            sink.sendall(data)
    except OSError:
        pass
    finally:
        sink.close()


def main(port: int, target: int, round_trip: float) -> None:
    """Relay until killed."""
    with socket.create_server(("127.0.0.1", port)) as listener:
        while True:
            near = listener.accept()[0]
            far = socket.create_connection(("127.0.0.1", target))
            for source, sink in ((near, far), (far, near)):
                sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                threading.Thread(target=_relay, args=(source, sink, round_trip / 2), daemon=True).start()


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3]))
