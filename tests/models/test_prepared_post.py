"""Fails if the aiohttp interfaces that `PreparedPost` uses have moved."""

import asyncio
import gzip
import re
from contextlib import aclosing

import pytest

from curation.models.event_loop import run_async
from curation.models.hosted.connection import Connection, RetryableError
from curation.models.spec import Model

OK = b"HTTP/1.1 200 OK\r\n"
COMPRESSED = gzip.compress(b"{}")


def post_twice(response, closes=False):
    """Return the two bodies received, and each connection's requests. The server answers with the bytes `response`."""
    connections = []

    async def serve(reader, writer):
        connections.append(requests := [])
        while first_line := await reader.readline():
            head = first_line + await reader.readuntil(b"\r\n\r\n")
            requests.append(head + await reader.readexactly(int(re.search(rb"Content-Length: (\d+)", head)[1])))
            writer.write(response)
            if closes:
                break
        writer.close()

    async def post():
        async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
            url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1?a=b%20c"
            model = Model(model="openai:m", base_url=url, timeout_seconds=30 if response else 0.05)
            async with aclosing(Connection(model, {"x-api-key": "key"})) as connection:
                return [await connection.send("POST", "chat", body) for body in (b"[1]", '["é"]'.encode())]

    return run_async(post()), connections


@pytest.mark.parametrize(
    "response",
    [
        OK + b"Content-Length: 2\r\n\r\n{}",
        OK + b"Transfer-Encoding: chunked\r\n\r\n1\r\n{\r\n1\r\n}\r\n0\r\n\r\n",
        OK + b"Content-Encoding: gzip\r\nContent-Length: %d\r\n\r\n%b" % (len(COMPRESSED), COMPRESSED),
        b"HTTP/1.1 103 Early Hints\r\n\r\n" + OK + b"Content-Length: 2\r\n\r\n{}",
    ],
)
def test_one_connection_carries_both_requests(response):
    bodies, [requests] = post_twice(response)
    assert bodies == [b"{}", b"{}"]
    assert requests[1].startswith(b"POST /v1/chat?a=b+c HTTP/1.1\r\nHost: 127.0.0.1:")
    assert requests[1].endswith('Content-Length: 6\r\n\r\n["é"]'.encode())
    assert {b"x-api-key: key", b"Content-Type: application/json"} <= set(requests[1].split(b"\r\n"))


def test_a_body_may_end_with_its_connection():
    bodies, connections = post_twice(b"HTTP/1.0 200 OK\r\n\r\n{}", closes=True)
    assert (bodies, len(connections)) == ([b"{}", b"{}"], 2)


@pytest.mark.parametrize(
    ("response", "summary"),
    [(b"Not HTTP.\r\n\r\n", "dropped"), (OK + b"Content-Length: 9\r\n\r\n{}", "dropped"), (b"", "timeout")],
)
def test_a_broken_response_is_retryable(response, summary):
    with pytest.raises(RetryableError) as error:
        post_twice(response, closes=bool(response))
    assert summary in error.value.summary
