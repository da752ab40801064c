"""One call by each real SDK, to a given local URL and with dummy credentials. `retries` are the SDK's own."""

import asyncio
import functools
import os

import anthropic
import botocore.config
import botocore.session
import httpx2
import openai
import stripe

QUESTION = {"model": "any", "max_tokens": 1, "messages": [{"role": "user", "content": "hello"}]}


def _options(url, retries, client=httpx2.Client):
    http_client = client(trust_env=False, verify=False, follow_redirects=True)
    return {"base_url": url, "api_key": "dummy", "max_retries": retries, "http_client": http_client}


def with_openai(url, retries=0, *, read=False, stream=False):
    with openai.OpenAI(**_options(url, retries)) as client:
        list(client.models.list() if read else client.chat.completions.create(**QUESTION, stream=stream))


def with_anthropic(url, retries=0, *, read=False, stream=False):
    with anthropic.Anthropic(**_options(url, retries)) as client:
        list(client.models.list() if read else client.messages.create(**QUESTION, stream=stream))


def with_async_openai(url, retries=0, *, read=False):
    async def call():
        async with openai.AsyncOpenAI(**_options(url, retries, httpx2.AsyncClient)) as client:
            await (client.models.list() if read else client.chat.completions.create(**QUESTION))

    asyncio.run(call())


def with_stripe(url, retries=0, *, read=False):
    client = stripe.StripeClient("sk_test_dummy", base_addresses={"api": url}, max_network_retries=retries)
    client.v1.charges.list() if read else client.v1.charges.create({"amount": 100, "currency": "eur"})


@functools.cache
def aws_session():
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    session = botocore.session.Session()
    session.set_credentials("dummy", "dummy")
    return session


def aws_client(service, url, retries=0):
    config = botocore.config.Config(retries={"max_attempts": retries, "mode": "legacy"}, proxies={})
    return aws_session().create_client(service, "us-east-1", endpoint_url=url, config=config)


def with_botocore(url, retries=0, *, read=False):
    client, item = aws_client("dynamodb", url, retries), {"id": {"S": "1"}}
    client.get_item(TableName="orders", Key=item) if read else client.put_item(TableName="orders", Item=item)
