"""Repeated POSTs to one URL, without the request and response objects that `aiohttp.ClientSession` builds for each.

aiohttp still pools connections, handles TLS and proxies, and parses and decompresses responses. Its protocol object is
not a documented interface, so its minor version is pinned.
"""

import asyncio
from collections.abc import Mapping

import aiohttp
from aiohttp.http import HttpProcessingError
from yarl import URL

type Response = tuple[int, Mapping[str, str], bytes]
"""The status, headers and body."""


class PreparedPost:
    def __init__(self, session: aiohttp.ClientSession, url: URL, proxy: str | None) -> None:
        """`session` gives the connector, timeouts and headers. `proxy` is only for an `https` URL."""
        assert session.connector
        self._connector, self._timeout = session.connector, session.timeout
        self._request = aiohttp.ClientRequest("POST", url, headers=session.headers, proxy=URL(proxy) if proxy else None)
        headers = self._request.headers.copy()
        headers["Content-Type"] = "application/json"
        headers.popall("Content-Length", None)
        lines = [f"POST {url.raw_path_qs} HTTP/1.1", *(f"{name}: {value}" for name, value in headers.items())]
        self._head = "\r\n".join([*lines, "Content-Length: "]).encode()

    async def send(self, body: bytes) -> Response:
        """Send `body` as JSON. Raise the errors that `ClientSession.post` would."""
        async with asyncio.timeout(self._timeout.total):
            try:
                connection = await self._connector.connect(self._request, [], self._timeout)
            except TimeoutError as error:
                raise aiohttp.ConnectionTimeoutError from error
            try:
                if (protocol := connection.protocol) is None or not protocol.transport or not protocol.is_connected():
                    raise aiohttp.ServerDisconnectedError
                protocol.set_response_params(read_until_eof=True)
                protocol.transport.write(b"%b%d\r\n\r\n%b" % (self._head, len(body), body))
                message, payload = await protocol.read()
                while message.code < 200:
                    message, payload = await protocol.read()
                content = await payload.read()
                if protocol.transport and not protocol.transport.get_write_buffer_size():  # A 413 may come earlier.
                    connection.release()
                return message.code, message.headers, content
            except HttpProcessingError as error:
                raise aiohttp.ClientPayloadError from error
            finally:
                connection.close()  # It has no effect after `release`.
