"""The messages of the LLM libraries, as their own clients and agents make them."""

import json
import threading
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import Literal

import anthropic
import openai
import pytest
from anthropic.types import Message, MessageParam
from openai.types.chat import (
    ChatCompletion,
    ChatCompletionMessage,
    ChatCompletionMessageParam,
    ParsedChatCompletionMessage,
)
from openai.types.responses import Response, ResponseInputParam
from pydantic import BaseModel
from pydantic_ai import Agent, BinaryContent, ImageUrl, ModelRetry
from pydantic_ai.messages import ModelMessage, ModelMessagesTypeAdapter
from pydantic_ai.models.test import TestModel as ScriptedModel

from onward import InputError
from tests.unit.test_value_details import as_item, by_name, crossed

CALL = {"id": "c1", "type": "function", "function": {"name": "price", "arguments": "{}"}}
REPLIES = {
    "/chat/completions": {
        "id": "1",
        "object": "chat.completion",
        "created": 1,
        "model": "m",
        "choices": [
            {"index": 0, "finish_reason": "tool_calls", "message": {"role": "assistant", "tool_calls": [CALL]}}
        ],
        "usage": {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2},
        "provider": {"name": "unknown to the library"},
    },
    "/responses": {
        "id": "1",
        "object": "response",
        "created_at": 1,
        "model": "m",
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "output": [
            {"type": "reasoning", "id": "r", "summary": []},
            {"type": "function_call", "call_id": "c", "name": "price", "arguments": "{}"},
            {
                "type": "message",
                "id": "m",
                "role": "assistant",
                "status": "completed",
                "content": [{"type": "output_text", "text": "hi", "annotations": []}],
            },
        ],
    },
    "/v1/messages": {
        "id": "1",
        "type": "message",
        "role": "assistant",
        "model": "m",
        "stop_reason": "tool_use",
        "usage": {"input_tokens": 1, "output_tokens": 1},
        "content": [
            {"type": "thinking", "thinking": "hm", "signature": "s"},
            {"type": "text", "text": "hi"},
            {"type": "tool_use", "id": "t", "name": "price", "input": {"shop": "a"}},
        ],
    },
}


class Api(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        body = json.dumps(REPLIES[self.path]).encode()
        self.send_response(200)
        for name, text in (("content-type", "application/json"), ("x-request-id", "r1"), ("request-id", "r1")):
            self.send_header(name, text)
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture(scope="module")
def api():
    with HTTPServer(("127.0.0.1", 0), Api) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield {"base_url": f"http://127.0.0.1:{server.server_port}", "api_key": "dummy", "max_retries": 0}
        server.shutdown()


def assert_arrives(annotation, sent):
    for way in (crossed, as_item):
        back = way(annotation, sent)
        assert back == sent
        if isinstance(sent, BaseModel):
            assert (back.to_dict(), back._request_id) == (sent.to_dict(), "r1")


def test_openais_replies_and_messages(api):
    with openai.OpenAI(**api) as client:
        completion = client.chat.completions.create(model="m", messages=[])
        response = client.responses.create(model="m", input="hi")
    assert_arrives(ChatCompletion, completion)
    assert_arrives(Response, response)
    reply = completion.choices[0].message
    messages = [
        {"role": "system", "content": "be brief"},
        {"role": "user", "content": [{"type": "text", "text": "a"}, {"type": "image_url", "image_url": {"url": "u"}}]},
        reply.to_dict(),
        {"role": "tool", "tool_call_id": "c1", "content": "3"},
    ]
    assert_arrives(list[ChatCompletionMessageParam], messages)
    assert by_name(list[ChatCompletionMessageParam], messages) == messages
    assert_arrives(list[ChatCompletionMessageParam | ChatCompletionMessage], [*messages, reply])
    assert_arrives(ResponseInputParam, [{"role": "user", "content": "a"}, *(one.to_dict() for one in response.output)])


def test_anthropics_replies_and_messages(api):
    with anthropic.Anthropic(**api) as client:
        reply = client.messages.create(model="m", messages=[], max_tokens=1)
    assert_arrives(Message, reply)
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": Path("a.png")}}
    messages = [
        {"role": "user", "content": "hi"},
        {"role": "assistant", "content": reply.content},
        {"role": "assistant", "content": [block.to_dict() for block in reply.content]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "t", "content": [image]}]},
    ]
    assert_arrives(list[MessageParam], messages)
    assert crossed(list[MessageParam], messages)[1]["content"][1].to_dict() == {"type": "text", "text": "hi"}


def test_a_reply_with_a_word_that_its_client_does_not_know(api, monkeypatch):
    monkeypatch.setitem(REPLIES["/chat/completions"], "service_tier", "on_demand")
    monkeypatch.setitem(REPLIES["/chat/completions"]["choices"][0], "finish_reason", "eos")
    monkeypatch.setitem(REPLIES["/v1/messages"], "stop_reason", "newer_than_the_client")
    with openai.OpenAI(**api) as one, anthropic.Anthropic(**api) as other:
        assert_arrives(ChatCompletion, one.chat.completions.create(model="m", messages=[]))
        assert_arrives(Message, other.messages.create(model="m", messages=[], max_tokens=1))


def test_the_users_model_in_a_parsed_reply_keeps_its_choices():
    class Vote(BaseModel):
        choice: Literal["yes", "no"]

    with pytest.raises(InputError, match="'yes' or 'no'"):
        crossed(ParsedChatCompletionMessage[Vote], {"role": "assistant", "parsed": {"choice": "maybe"}})


class Offer(BaseModel):
    price: float


def test_pydantic_ais_history():
    agent, calls = Agent(ScriptedModel(), instructions="be brief", output_type=Offer), []

    @agent.tool_plain
    def stock(shop: str) -> dict:
        calls.append(shop)
        if len(calls) == 1:
            raise ModelRetry("again")
        return {"since": datetime(2024, 1, 1, tzinfo=UTC)}

    prompt = ["hi", BinaryContent(b"\xff\x00", media_type="image/png"), ImageUrl("http://127.0.0.1/a.png")]
    history = agent.run_sync(prompt).all_messages()
    assert_arrives(list[ModelMessage], history)
    assert agent.run_sync("more", message_history=crossed(list[ModelMessage], history)).output


def test_a_model_that_a_tool_returned_arrives_as_pydantic_ai_itself_stores_it():
    agent = Agent(ScriptedModel())

    @agent.tool_plain
    def offer() -> Offer:
        return Offer(price=2)

    history = agent.run_sync("hi").all_messages()
    stored = ModelMessagesTypeAdapter.dump_json(history)
    assert crossed(list[ModelMessage], history) == ModelMessagesTypeAdapter.validate_json(stored)
