"""The errors of real HTTP clients, raised against a local server."""

import asyncio
import http.client
import socket
import ssl
import subprocess
import threading

import pytest
import redis
import urllib3

from onward import FinalError, TransientError
from onward.coordinator.classify import classify
from tests.support.failures import UNRESOLVABLE, kinds, raised_by
from tests.support.http_clients import (
    CLIENTS,
    with_aiohttp,
    with_httpx2,
    with_raising_aiohttp,
    with_requests,
    with_urllib,
)
from tests.support.service import LOST, Reply, Service, jammed_port, refusing_port, see_other

DATES = {"Date": "Wed, 21 Oct 2015 07:28:00 GMT", "retry-after": "Wed, 21 Oct 2015 07:30:00 GMT"}
REPLIES = {
    "404": (Reply(404), "final", "final", None),
    "403": (Reply(403), "final", "final", None),
    "408": (Reply(408), "transient", "transient", None),
    "409": (Reply(409), "final", "uncertain", None),
    "499": (Reply(499), "final", "uncertain", None),
    "500": (Reply(500), "transient", "uncertain", None),
    "seconds": (Reply(429, {"Retry-After": "7"}), "resource", "resource", 7),
    "no seconds": (Reply(429, {"Retry-After": "0"}), "resource", "resource", None),
    "milliseconds": (Reply(429, {"Retry-After": "1", "retry-after-ms": "250"}), "resource", "resource", 0.25),
    "bad milliseconds": (Reply(429, {"Retry-After": "1", "retry-after-ms": "soon"}), "resource", "resource", 1),
    "date": (Reply(503, DATES), "transient", "uncertain", 120),
    "403 for a while": (Reply(403, {"Retry-After": "60"}), "resource", "resource", 60),
    "403 at a rate limit": (Reply(403, {"X-RateLimit-Remaining": "0"}), "resource", "resource", None),
    "409 for a while": (Reply(409, {"Retry-After": "2"}), "transient", "uncertain", 2),
    "401 is not for a while": (Reply(401, {"Retry-After": "2"}), "final", "final", None),
    "should retry": (Reply(400, {"x-should-retry": "true"}), "transient", "transient", None),
    "should not retry": (Reply(500, {"x-should-retry": "false"}), "final", "uncertain", None),
    "drop": (LOST, "transient", "uncertain", None),
    "cut": (Reply(200, {"Content-Length": "100"}, b"short"), "transient", "uncertain", None),
    "garbage": (Reply(body=b"this is not HTTP\r\n\r\n"), "transient", "uncertain", None),
    "hang": (Reply(hangs=True), "timeout", "uncertain", None),
}


@pytest.fixture(params=CLIENTS)
def send(request):
    return request.param


@pytest.fixture(scope="module")
def down():
    with refusing_port() as port:
        yield f"http://127.0.0.1:{port}"


@pytest.fixture(scope="module")
def jammed():
    with jammed_port() as port:
        yield f"http://127.0.0.1:{port}"


@pytest.mark.parametrize(("reply", "kind", "kind_in_write", "retry_after"), REPLIES.values(), ids=REPLIES)
def test_replies(send, reply, kind, kind_in_write, retry_after):
    with Service(reply) as service:
        error = raised_by(send, service.url, timeout=0.25 if reply.hangs else 30)
    assert kinds(error) == (kind, kind_in_write)
    assert classify(error).retry_after == retry_after


def test_a_write_that_never_connected_is_safe_to_retry(send, down, jammed):
    assert kinds(raised_by(send, down)) == ("transient", "transient")
    assert kinds(raised_by(send, down, "DELETE")) == ("transient", "transient")
    assert kinds(raised_by(send, f"http://{UNRESOLVABLE}")) == ("transient", "transient")
    assert kinds(raised_by(send, jammed, timeout=0.05)) == ("timeout", "timeout")


@pytest.mark.parametrize(("status", "kind"), [(429, "resource"), (404, "final")])
def test_an_error_after_a_redirect_proves_nothing(send, status, kind):
    with Service(see_other(), Reply(status)) as service:
        assert kinds(raised_by(send, service.url)) == (kind, "uncertain")
    assert (service.methods, service.effects) == (["POST", "GET"], 1)


@pytest.mark.parametrize("status", [303, 307])
def test_a_failure_to_connect_after_a_redirect_proves_nothing(send, down, status):
    with Service(Reply(status, {"Location": down}, applied=True)) as service:
        assert kinds(raised_by(send, service.url))[1] == "uncertain"


def test_a_connect_timeout_after_a_redirect_proves_nothing(send, jammed):
    with Service(see_other(jammed)) as service:
        assert kinds(raised_by(send, service.url, timeout=0.3)) == ("timeout", "uncertain")


def test_a_post_that_was_sent_on_by_a_307_proves_nothing(send):
    with Service(Reply(307, {"Location": "/next"}, applied=True), Reply(429)) as service:
        assert kinds(raised_by(send, service.url))[1] == "uncertain"


@pytest.mark.parametrize(
    ("replies", "kind"),
    [((Reply(201, applied=True), Reply(429)), "resource"), ((Reply(201, applied=True, then_down=True),), "transient")],
    ids=["rejected", "refused"],
)
def test_a_read_that_fails_after_the_write_proves_nothing(send, replies, kind):
    with Service(*replies) as service:
        send(service.url)
        assert kinds(raised_by(send, service.url, "GET")) == (kind, "uncertain")


@pytest.mark.parametrize(
    ("earlier", "method", "kind"),
    [
        ([LOST], "POST", "uncertain"),
        ([Reply(409)], "POST", "uncertain"),
        ([see_other(), Reply(429)], "POST", "uncertain"),
        ([Reply(429)], "POST", "transient"),
        ([Reply(404)], "GET", "transient"),
    ],
    ids=["dropped", "conflict", "redirected", "rejected", "not found"],
)
def test_an_error_that_was_being_handled_can_add_doubt(send, down, earlier, method, kind):
    def try_both():
        try:
            send(service.url, method)
        except Exception:
            send(down)

    with Service(*earlier) as service:
        assert kinds(raised_by(try_both)) == ("transient", kind)


def test_a_refused_connection_does_not_clear_a_later_drop(send, down):
    def try_both():
        try:
            send(down)
        except Exception:
            send(service.url)

    with Service(LOST) as service:
        assert kinds(raised_by(try_both)) == ("transient", "uncertain")


@pytest.mark.parametrize(
    ("wrapper", "kind"), [(RuntimeError, "uncertain"), (TransientError, "transient"), (FinalError, "final")]
)
def test_a_wrapper_may_have_retried_unless_it_is_the_handlers_own_word(wrapper, kind):
    def wrapped():
        raise wrapper from raised_by(with_requests, service.url)

    with Service(Reply(429)) as service:
        assert kinds(raised_by(wrapped))[1] == kind


def test_an_error_in_a_task_group_says_nothing_of_its_siblings(down):
    async def both():
        async with asyncio.TaskGroup() as group:
            group.create_task(asyncio.to_thread(with_requests, service.url))
            group.create_task(asyncio.to_thread(with_requests, down))

    with Service(Reply(201, applied=True)) as service:
        assert kinds(raised_by(asyncio.run, both())) == ("transient", "uncertain")
    assert service.effects == 1


def with_retrying_requests(url, **options):
    with_requests(url, retries=urllib3.Retry(2, allowed_methods=None, status_forcelist=[503], **options))


def with_retrying_urllib3(url):
    with urllib3.PoolManager(retries=urllib3.Retry(2, allowed_methods=None, status_forcelist=[503])) as pool:
        pool.request("POST", url)


@pytest.mark.parametrize("first", [LOST, Reply(503, applied=True)], ids=["lost", "503"])
def test_a_rejection_of_urllib3s_retry_proves_nothing(first):
    with Service(first, Reply(400)) as service:
        assert kinds(raised_by(with_retrying_requests, service.url)) == ("final", "uncertain")
    assert service.methods == ["POST", "POST"]


@pytest.mark.parametrize("send", [with_retrying_requests, with_retrying_urllib3])
@pytest.mark.parametrize("status", [None, 503])
def test_urllib3s_refused_retries_prove_something_only_if_nothing_was_sent_before(send, down, status):
    with Service(Reply(status, applied=True, then_down=True)) as service:
        assert kinds(raised_by(send, service.url)) == ("transient", "uncertain")
    assert kinds(raised_by(send, down)) == ("transient", "transient")


def test_an_adapter_that_did_not_retry_takes_no_proof_away():
    with Service(Reply(400)) as service:
        assert kinds(raised_by(with_retrying_requests, service.url)) == ("final", "final")


@pytest.mark.parametrize("send", [with_aiohttp, with_raising_aiohttp])
@pytest.mark.parametrize("method", ["PUT", "DELETE"])
def test_aiohttp_sends_some_writes_twice(send, method):
    with Service(LOST, Reply(404)) as service:
        assert kinds(raised_by(send, service.url, method)) == ("final", "uncertain")
    assert service.methods == [method, method]
    with Service(Reply(applied=True, then_down=True)) as service:
        assert kinds(raised_by(send, service.url, method)) == ("transient", "uncertain")


@pytest.mark.parametrize(("method", "kind"), [("POST", "transient"), ("GET", "uncertain")])
def test_http_client(down, method, kind):
    connection = http.client.HTTPConnection(down.removeprefix("http://"))
    assert kinds(raised_by(connection.request, method, "/")) == ("transient", kind)


@pytest.mark.parametrize("send", [with_requests, with_httpx2])
def test_no_credit_is_final_without_an_sdk_too(send):
    with Service(Reply(429, body={"error": {"code": "insufficient_quota"}})) as service:
        assert kinds(raised_by(send, service.url)) == ("final", "final")


def test_a_connection_that_carries_no_request_proves_nothing(tmp_path):
    with refusing_port() as port:
        for connect in (
            lambda: socket.create_connection(("127.0.0.1", port)),
            redis.from_url(f"redis://127.0.0.1:{port}").ping,
        ):
            assert kinds(raised_by(connect)) == ("transient", "uncertain")
    missing = raised_by(asyncio.run, asyncio.open_unix_connection(tmp_path / "socket"))
    assert kinds(missing) == ("transient", "uncertain")


@pytest.mark.parametrize("send", [with_urllib, with_requests, with_aiohttp])
def test_a_certificate_that_is_not_trusted_is_final_and_nothing_was_sent(send, tmp_path):
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -keyout key -out cert"
    subprocess.run(make.split(), cwd=tmp_path, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "cert", tmp_path / "key")
    with context.wrap_socket(socket.create_server(("127.0.0.1", 0)), server_side=True) as server:
        threading.Thread(target=raised_by, args=[server.accept], daemon=True).start()
        assert kinds(raised_by(send, f"https://127.0.0.1:{server.getsockname()[1]}")) == ("final", "final")


def test_a_silent_redis_is_a_timeout():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        client = redis.from_url(f"redis://127.0.0.1:{silent.getsockname()[1]}?socket_timeout=0.1")
        assert kinds(raised_by(client.ping)) == ("timeout", "uncertain")
