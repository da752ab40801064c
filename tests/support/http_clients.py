"""One request by each real HTTP client, which follows redirects and raises for an error's status."""

import asyncio
import urllib.request

import aiohttp
import httpx
import httpx2
import requests


def with_urllib(url, method="POST", timeout=30):
    request = urllib.request.Request(url, None if method == "GET" else b"x", method=method)
    urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=timeout).read()


def with_requests(url, method="POST", timeout=30, retries=0):
    with requests.Session() as session:
        session.trust_env = False
        session.mount("http://", requests.adapters.HTTPAdapter(max_retries=retries))
        session.request(method, url, timeout=timeout).raise_for_status()


def with_httpx(url, method="POST", timeout=30, library=httpx):
    with library.Client(timeout=timeout, trust_env=False, verify=False, follow_redirects=True) as client:
        client.request(method, url).raise_for_status()


def with_async_httpx(url, method="POST", timeout=30, library=httpx):
    async def send():
        async with library.AsyncClient(timeout=timeout, trust_env=False, verify=False, follow_redirects=True) as client:
            (await client.request(method, url)).raise_for_status()

    asyncio.run(send())


def with_httpx2(*args, **options):
    with_httpx(*args, **options, library=httpx2)


def with_async_httpx2(*args, **options):
    with_async_httpx(*args, **options, library=httpx2)


def with_aiohttp(url, method="POST", timeout=30, raises_itself=False):
    async def send():
        limits = aiohttp.ClientTimeout(sock_connect=timeout, sock_read=timeout)
        async with (
            aiohttp.ClientSession(timeout=limits, raise_for_status=raises_itself) as session,
            session.request(method, url) as response,
        ):
            response.raise_for_status()
            await response.read()

    asyncio.run(send())


def with_raising_aiohttp(*args, **options):
    with_aiohttp(*args, **options, raises_itself=True)


CLIENTS = [
    *(with_urllib, with_requests, with_httpx, with_async_httpx),
    *(with_httpx2, with_async_httpx2, with_aiohttp, with_raising_aiohttp),
]
