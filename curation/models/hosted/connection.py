"""The HTTP client for one server, and the classification of its errors."""

import errno
import re
import resource
import socket
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from email.utils import parsedate_to_datetime
from functools import cache
from typing import Any
from urllib.request import getproxies, proxy_bypass

import aiohttp
import orjson
from yarl import URL

from curation.errors import Stopped
from curation.models.hosted.prepared_post import PreparedPost
from curation.models.hosted.urls_and_keys import describe_server, get_base_url, get_key_variable
from curation.models.spec import Model

KEEPALIVE_SECONDS = 4
"""Many servers close a connection after 5 idle seconds."""
ACK_TIMEOUT_SECONDS = 5
_NO_CREDIT = re.compile(r"(?i)insufficient_quota|billing_(error|hard_limit)|credit balance is too low|API usage limits")
_EMBEDDED_STATUS = re.compile(r'"(?:code|status)"\s*:\s*"?([45]\d\d)\b')
_ERROR_TYPES = {
    401: "invalid_api_key|authentication_error",
    403: "permission_error",
    404: "model_not_found|not_found_error",
    429: "rate_limit",
    503: "overloaded",
    400: "invalid_request|context_length",
}


@dataclass
class RetryableError(Exception):
    """A failure that may be transient."""

    summary: str
    is_overloaded: bool = False
    """The server is overloaded."""
    billed: bool = False
    """The server may have processed and billed the request."""
    penalty: int = 1
    """Added to the request's failure score if other requests succeed meanwhile."""
    retry_after: float = 0
    persistent: bool = False
    """The response did not come from a model API, so a few in a row end the run."""
    message: str = field(default="", repr=False)
    """The response body. It may quote the request, so it must be redacted before it is shown."""


class AccountError(Stopped):
    """The server refuses the key, or the account has no credit."""

    message = ""
    """The response body. It may quote the key, so it must be redacted before it is shown."""


@dataclass
class RequestRejectedError(Exception):
    """The server rejects the request. `message` is the response body, as in `RetryableError`."""

    status: int
    message: str = field(default="", init=False, repr=False)


def _parse_retry_after(headers: Mapping[str, str]) -> float:
    with suppress(KeyError, ValueError):
        return float(headers["retry-after-ms"]) / 1000
    with suppress(KeyError, ValueError):
        return float(headers["retry-after"])
    with suppress(KeyError, ValueError):
        return parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time()
    return 0


def infer_status(message: str) -> int:
    """Return the HTTP status of an error that arrived in a 200 response or in a batch result."""
    if match := _EMBEDDED_STATUS.search(message):
        return int(match[1])
    return next((status for status, pattern in _ERROR_TYPES.items() if re.search(pattern, message, re.I)), 500)


def classify_error(model: Model, status: int, body: bytes, headers: Mapping[str, str]) -> Exception:
    """Return the exception for an error response. Its `message` holds `body`, which `str()` never shows."""
    error = _classify_error(model, status, message := body[:65_536].decode(errors="replace"))
    error.message = message
    if isinstance(error, RetryableError):
        error.retry_after = max(0, _parse_retry_after(headers))
    return error


def _classify_error(model: Model, status: int, message: str) -> AccountError | RetryableError | RequestRejectedError:
    name, summary = describe_server(model), f"HTTP {status}"
    if is_embedded := status == 200:
        summary, status = f"{summary} with an error body", infer_status(message)
    if status == 402 or _NO_CREDIT.search(message):
        return AccountError(f"The account for {name} has no credit left. Add some and run again to resume.")
    if status == 401 or (status == 403 and "logprobs" not in message.lower()):  # OpenAI forbids them for some models.
        advice = f"Check {variable}" if (variable := get_key_variable(model)) else "Name its key's variable in key_env"
        return AccountError(f"{name} refused access ({summary}). {advice}, and run again to resume.")
    if status in (429, 503, 529):
        exceeds_rate_limit = "request too large" in message.lower()  # It needs more than one minute's tokens.
        return RetryableError(summary, is_overloaded=True, penalty=int(exceeds_rate_limit))
    if status in (408, 409) or status >= 500:
        return RetryableError(summary, billed=status in (504, 524), persistent=status == 500 and is_embedded)
    return RequestRejectedError(status)


def _create_socket(address: tuple) -> socket.socket:
    """Time out unacknowledged data, which TCP would retransmit for minutes if the server's listen queue is full."""
    sock = socket.socket(*address[:3])
    if hasattr(socket, "TCP_USER_TIMEOUT"):
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, ACK_TIMEOUT_SECONDS * 1000)
    return sock


class Connection:
    def __init__(self, model: Model, headers: Mapping[str, str]) -> None:
        self._model = model
        self._base_url = URL(get_base_url(model).geturl())
        bypass_proxy = self._base_url.scheme == "http" or proxy_bypass(self._base_url.host or "")
        proxy = None if bypass_proxy else getproxies().get("https")
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=KEEPALIVE_SECONDS, socket_factory=_create_socket),
            headers=headers,
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(total=model.timeout_seconds, sock_connect=20),
            proxy=proxy,
        )
        self._get_post = cache(lambda path: PreparedPost(self._session, self._build_url(path), proxy))
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(ValueError):  # Each request in flight takes a file descriptor.
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard % 2**63, 65_536)), hard))

    def _build_url(self, path: str) -> URL:
        return (self._base_url / path).with_query(self._base_url.query)

    async def send(self, method: str, path: str, data: Any = None) -> bytes:
        """Bytes in `data` are posted as JSON. Redirects are not followed, because they would forward the API key."""
        try:
            if isinstance(data, bytes):
                status, headers, body = await self._get_post(path).send(data)
            else:
                url = self._build_url(path)
                async with self._session.request(method, url, data=data, allow_redirects=False) as response:
                    status, headers, body = response.status, response.headers, await response.read()
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
            summary = "a TLS error" if isinstance(error, aiohttp.ClientSSLError) else "no connection"
            raise RetryableError(summary, is_overloaded=True, penalty=0) from None
        except (aiohttp.ClientError, OSError) as error:
            if getattr(error, "errno", None) == errno.ETIMEDOUT:
                raise RetryableError("no connection", is_overloaded=True, penalty=0) from None
            if isinstance(error, TimeoutError):
                raise RetryableError("a timeout", is_overloaded=True, billed=True, penalty=5) from None
            raise RetryableError("a dropped connection", billed=True) from None
        if status >= 300:
            raise classify_error(self._model, status, body, headers)
        return body

    async def send_json(self, method: str, path: str, data: Any = None) -> Any:
        body = await self.send(method, path, data)
        try:
            value = orjson.loads(body)
        except ValueError:
            if body.lstrip().startswith((b"{", b"data:")):
                raise RetryableError("a response that is not valid JSON", billed=True) from None
            message = body[:65_536].decode(errors="replace")
            raise RetryableError("HTTP 200 with a body that is not JSON", persistent=True, message=message) from None
        if isinstance(value, dict) and value.get("error") and not (value.get("choices") or value.get("content")):
            raise classify_error(self._model, 200, body, {})
        return value

    async def aclose(self) -> None:
        await self._session.close()
