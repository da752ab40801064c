"""The errors of real clients, raised against a local server."""

import asyncio
import socket
import threading
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import aiohttp
import httpx
import pytest
import redis
import requests

from onward.coordinator.classify import classify
from onward.flows.statuses import Kind

RAW_REPLIES = {
    "drop": b"",
    "garbage": b"this is not HTTP\r\n\r\n",
    "cut": b"HTTP/1.1 200 OK\r\nContent-Length: 100\r\n\r\nshort",
    "seconds": b"HTTP/1.1 429 Slow\r\nRetry-After: 7\r\nContent-Length: 0\r\n\r\n",
    "date": b"HTTP/1.1 503 Down\r\nDate: Wed, 21 Oct 2015 07:28:00 GMT\r\n"
    b"retry-after: Wed, 21 Oct 2015 07:30:00 GMT\r\nContent-Length: 0\r\n\r\n",
}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        what = self.path[1:]
        if what == "hang":
            self.rfile.read()  # Until the client gives up.
        elif what in RAW_REPLIES:
            self.wfile.write(RAW_REPLIES[what])
        else:
            self.send_error(int(what))

    def log_message(self, *args):
        pass


@pytest.fixture(scope="module")
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as httpd:
        threading.Thread(target=httpd.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{httpd.server_port}"
        httpd.shutdown()


@pytest.fixture(scope="module")
def closed_port():
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield bound.getsockname()[1]


def with_urllib(url, timeout):
    urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, b"x", timeout).read()


def with_requests(url, timeout):
    with requests.Session() as session:
        session.trust_env = False
        session.post(url, b"x", timeout=timeout).raise_for_status()


def with_httpx(url, timeout):
    httpx.post(url, content=b"x", timeout=timeout, trust_env=False, verify=False).raise_for_status()


def with_async_httpx(url, timeout):
    async def post():
        async with httpx.AsyncClient(timeout=timeout, trust_env=False, verify=False) as client:
            (await client.post(url, content=b"x")).raise_for_status()

    asyncio.run(post())


def with_aiohttp(url, timeout):
    async def post():
        async with (
            aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(timeout), raise_for_status=True) as session,
            session.post(url, data=b"x") as response,
        ):
            await response.read()

    asyncio.run(post())


@pytest.fixture(params=[with_urllib, with_requests, with_httpx, with_async_httpx, with_aiohttp])
def post(request):
    return request.param


def raised_by(call, *args):
    try:
        call(*args)
    except Exception as error:
        return error
    pytest.fail("the call succeeded")


def kinds(error):
    return classify(error).kind, classify(error, write=True).kind


@pytest.mark.parametrize(
    ("path", "kind", "kind_in_write", "retry_after"),
    [
        ("404", "final", "final", None),
        ("408", "transient", "transient", None),
        ("500", "transient", "uncertain", None),
        ("seconds", "resource", "resource", 7),
        ("date", "transient", "uncertain", 120),
        ("drop", "transient", "uncertain", None),
        ("cut", "transient", "uncertain", None),
        ("garbage", "transient", "uncertain", None),
        ("hang", "timeout", "uncertain", None),
    ],
)
def test_replies(post, server, path, kind, kind_in_write, retry_after):
    error = raised_by(post, f"{server}/{path}", 0.25 if path == "hang" else 30)
    assert kinds(error) == (kind, kind_in_write)
    assert classify(error).retry_after == retry_after


def test_a_refused_connection_is_safe_to_retry(post, closed_port):
    assert kinds(raised_by(post, f"http://127.0.0.1:{closed_port}", 30)) == (Kind.TRANSIENT, Kind.TRANSIENT)


@pytest.mark.parametrize("order", [1, -1], ids=["dropped first", "refused first"])
def test_a_write_with_one_refused_and_one_dropped_connection_is_uncertain(post, server, closed_port, order):
    first, second = [f"{server}/drop", f"http://127.0.0.1:{closed_port}"][::order]

    def try_both():
        try:
            post(first, 30)
        except Exception:
            post(second, 30)

    assert kinds(raised_by(try_both)) == (Kind.TRANSIENT, Kind.UNCERTAIN)


def test_redis_py(closed_port):
    refused = raised_by(redis.from_url(f"redis://127.0.0.1:{closed_port}").ping)
    assert kinds(refused) == (Kind.TRANSIENT, Kind.TRANSIENT)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        client = redis.from_url(f"redis://127.0.0.1:{silent.getsockname()[1]}?socket_timeout=0.1")
        assert kinds(raised_by(client.ping)) == (Kind.TIMEOUT, Kind.UNCERTAIN)
