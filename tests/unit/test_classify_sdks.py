"""The errors of real SDKs, raised against a local server."""

import json
import struct
import zlib

import pytest
from botocore.retries import standard

from onward.coordinator.classify import classify
from tests.support.failures import kinds, raised_by
from tests.support.sdks import (
    aws_client,
    aws_session,
    with_anthropic,
    with_async_openai,
    with_botocore,
    with_openai,
    with_stripe,
)
from tests.support.service import LOST, Reply, Service, refusing_port, see_other

MODEL_SDKS = [with_openai, with_async_openai, with_anthropic]
SDKS = [*MODEL_SDKS, with_botocore, with_stripe]
FAULT = {"error": {"type": "invalid_request_error", "message": "no"}, "__type": "ValidationException"}


def error_of(call, *replies, **options):
    with Service(*replies) as service:
        return raised_by(call, service.url, **options)


@pytest.mark.parametrize("call", [*MODEL_SDKS, with_botocore])
def test_a_rejection_proves_something_only_of_the_first_sending_of_a_write(call):
    assert kinds(error_of(call, Reply(400, body=FAULT), retries=2)) == ("final", "final")
    assert kinds(error_of(call, Reply(429, body=FAULT))) == ("resource", "resource")
    assert kinds(error_of(call, Reply(409, body=FAULT))) == ("final", "uncertain")
    assert kinds(error_of(call, Reply(400, body=FAULT), read=True)) == ("final", "uncertain")


@pytest.mark.parametrize("call", SDKS)
def test_a_rejection_of_the_sdks_own_retry_proves_nothing(call):
    with Service(LOST, Reply(400, body=FAULT)) as service:
        assert kinds(raised_by(call, service.url, retries=2)) == ("final", "uncertain")
    assert (service.methods, service.effects) == (["POST", "POST"], 1)


@pytest.mark.parametrize("call", SDKS)
def test_a_refused_connection_proves_something_only_of_the_first_sending_of_a_write(call):
    assert kinds(error_of(call, Reply(applied=True, then_down=True), retries=1)) == ("transient", "uncertain")
    with refusing_port() as port:
        assert kinds(raised_by(call, f"http://127.0.0.1:{port}")) == ("transient", "transient")
        assert kinds(raised_by(call, f"http://127.0.0.1:{port}", read=True)) == ("transient", "uncertain")


@pytest.mark.parametrize("call", [*MODEL_SDKS, with_stripe])
def test_an_sdk_that_followed_a_redirect_proves_nothing(call):
    assert kinds(error_of(call, see_other(), Reply(429, body=FAULT)))[1] == "uncertain"
    with refusing_port() as port:
        assert kinds(error_of(call, see_other(f"http://127.0.0.1:{port}")))[1] == "uncertain"


@pytest.mark.parametrize(
    ("headers", "kind"),
    [
        ({"Request-Id": "req_1", "Original-Request": "req_1"}, "final"),
        ({"Request-Id": "req_2", "Original-Request": "req_1"}, "uncertain"),
        ({"Request-Id": "req_1"}, "uncertain"),
    ],
)
def test_stripe_proves_a_decline_by_naming_it_the_original_request(headers, kind):
    declined = Reply(402, headers, {"error": {"type": "card_error", "code": "card_declined"}})
    assert kinds(error_of(with_stripe, declined, retries=2)) == ("final", kind)


@pytest.mark.parametrize(
    ("call", "header"),
    [(with_openai, "x-should-retry"), (with_anthropic, "x-should-retry"), (with_stripe, "Stripe-Should-Retry")],
)
def test_the_servers_advice_beats_its_status(call, header):
    advised = classify(error_of(call, Reply(409, {header: "true", "retry-after-ms": "1500"}, FAULT)))
    assert (advised.kind, advised.retry_after) == ("transient", 1.5)
    assert classify(error_of(call, Reply(503, {header: "false"}, FAULT))).kind == "final"
    assert classify(error_of(call, Reply(529, body=FAULT))).kind == "transient"


@pytest.mark.parametrize(("code", "kind"), [("insufficient_quota", "final"), ("rate_limit_exceeded", "resource")])
def test_no_credit_is_final(code, kind):
    reply = Reply(429, {"Retry-After": "1"}, {"error": {"type": code, "code": code, "message": "no"}})
    assert kinds(error_of(with_openai, reply)) == (kind, kind)


OPENAI_CHUNK = b'data: {"id": "1", "choices": [{"index": 0, "delta": {"content": "He"}}]}\n\n'
ANTHROPIC_CHUNK = b'event: content_block_delta\ndata: {"index": 0, "delta": {"type": "text_delta", "text": "He"}}\n\n'
STREAM = {"Content-Type": "text/event-stream"}


@pytest.mark.parametrize(
    ("call", "fault", "kind"),
    [
        (with_anthropic, {"type": "overloaded_error", "message": "Overloaded"}, "transient"),
        (with_anthropic, {"type": "api_error", "message": "Internal server error"}, "transient"),
        (with_anthropic, {"type": "rate_limit_error"}, "resource"),
        (with_anthropic, {"type": "timeout_error"}, "timeout"),
        (with_anthropic, {"type": "invalid_request_error", "message": "timeout is overloaded"}, "final"),
        (with_anthropic, {"type": "billing_error"}, "final"),
        (with_openai, {"type": "server_error", "code": None}, "transient"),
        (with_openai, {"type": "service_unavailable_error", "code": "server_is_overloaded"}, "transient"),
        (with_openai, {"message": "The server is overloaded"}, "transient"),
        (with_openai, {"code": 502, "message": "Provider returned error"}, "transient"),
        (with_openai, {"type": "tokens", "code": "rate_limit_exceeded"}, "resource"),
        (with_openai, {"type": "invalid_request_error", "code": "rate_limit_exceeded"}, "resource"),
        (with_openai, {"type": "insufficient_quota", "code": "insufficient_quota"}, "final"),
        (with_openai, {"type": "invalid_request_error", "code": "context_length_exceeded"}, "final"),
    ],
)
def test_an_error_in_the_middle_of_a_stream(call, fault, kind):
    start = OPENAI_CHUNK if call is with_openai else ANTHROPIC_CHUNK + b"event: error\n"
    body = start + f"data: {json.dumps({'type': 'error', 'error': fault})}\n\n".encode()
    assert kinds(error_of(call, Reply(200, STREAM, body), stream=True)) == (kind, "uncertain")


@pytest.mark.parametrize(("call", "chunk"), [(with_openai, OPENAI_CHUNK), (with_anthropic, ANTHROPIC_CHUNK)])
def test_a_stream_that_is_cut(call, chunk):
    cut = Reply(200, STREAM | {"Content-Length": "9999"}, chunk)
    assert kinds(error_of(call, cut, stream=True)) == ("transient", "uncertain")


def botocores_own_list():
    """Each status and code that the installed botocore retries, in its standard mode or its legacy one."""
    codes = standard.ThrottledRetryableChecker._THROTTLED_ERROR_CODES
    found = {(400, code) for code in [*codes, *standard.TransientRetryableChecker._TRANSIENT_ERROR_CODES]}
    pending = [aws_session().get_component("data_loader").load_data("_retry")]
    while pending:
        node = pending.pop()
        if "service_error_code" in node or "http_status_code" in node:
            found.add((node.get("http_status_code", 400), node.get("service_error_code", "Unnamed")))
        pending += [inner for inner in node.values() if isinstance(inner, dict)]
    return sorted(found)


def test_whatever_botocore_retries_is_temporary():
    listed = botocores_own_list()
    assert len(listed) > 20
    with Service(*(Reply(status, body={"__type": code}) for status, code in listed)) as service:
        client = aws_client("dynamodb", service.url)
        errors = [raised_by(client.list_tables) for _ in listed]
    assert [error.response["Error"]["Code"] for error in errors] == [code for _, code in listed]
    assert [str(error) for error in errors if classify(error).kind not in ("transient", "resource")] == []


@pytest.mark.parametrize(
    ("reply", "kind", "kind_in_write"),
    [
        (Reply(400, body={"__type": "ThrottlingException"}), "resource", "resource"),
        (Reply(503, body={"__type": "SlowDown"}), "resource", "uncertain"),
        (Reply(400, body={"__type": "TransactionInProgressException"}), "resource", "uncertain"),
        (Reply(400, body={"__type": "ConditionalCheckFailedException"}), "final", "final"),
        (Reply(400, body={"__type": "ItemCollectionSizeLimitExceededException"}), "final", "final"),
        (LOST, "transient", "uncertain"),
    ],
)
def test_botocore(reply, kind, kind_in_write):
    assert kinds(error_of(with_botocore, reply)) == (kind, kind_in_write)


def test_a_reply_that_fails_dynamodbs_checksum():
    error = error_of(with_botocore, Reply(200, {"x-amz-crc32": "1"}, {}), retries=1)
    assert kinds(error) == ("transient", "uncertain")


def test_an_error_that_only_the_services_model_calls_retryable():
    def create(url):
        aws_client("codeguruprofiler", url).create_profiling_group(profilingGroupName="group")

    reply = Reply(402, {"x-amzn-errortype": "ServiceQuotaExceededException"}, {})
    assert kinds(error_of(create, reply)) == ("transient", "transient")
    assert kinds(error_of(create, Reply(400, {"x-amzn-errortype": "ValidationException"}, {}))) == ("final", "final")


@pytest.mark.parametrize(
    ("code", "kind"),
    [
        ("throttlingException", "resource"),
        ("serviceUnavailableException", "transient"),
        ("validationException", "final"),
    ],
)
def test_an_error_in_an_aws_event_stream(code, kind):
    headers = b"".join(
        struct.pack(f"!B{len(name)}sBH{len(value)}s", len(name), name, 7, len(value), value)
        for name, value in ((b":message-type", b"exception"), (b":exception-type", code.encode()))
    )
    message = struct.pack("!II", 16 + len(headers) + 2, len(headers))
    message += struct.pack("!I", zlib.crc32(message)) + headers + b"{}"
    message += struct.pack("!I", zlib.crc32(message))

    def converse(url):
        list(aws_client("bedrock-runtime", url).converse_stream(modelId="any")["stream"])

    assert kinds(error_of(converse, Reply(200, body=message))) == (kind, "uncertain")
