"""Asking a source over HTTP, with its credentials."""

import ssl
from collections.abc import Mapping
from email.utils import mktime_tz, parsedate_tz
from functools import cached_property
from typing import Any, TypeVar
from urllib.parse import urlsplit

import httpx
import msgspec

from fairgpu.connectors.errors import SourceError
from fairgpu.model.units import MINUTE, SECOND, format_duration, wall_clock
from fairgpu.settings.web import WebSource

T = TypeVar("T")
_MOST_SKEW = 10 * MINUTE
_PATIENCE = httpx.Timeout(130, connect=10)


class Web:
    def __init__(self, source: WebSource, product: str) -> None:
        self._source, self._product = source, product
        parts = urlsplit(source.url)
        self.name = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
        """Its address, without a password."""

    def ask(
        self, method: str, path: str, kind: type[T], **content: Mapping[str, Any]
    ) -> tuple[T, int]:
        """The reply and its status. `content` is httpx's `params`, `data` or `json`."""
        response = self._send(method, path, content)
        self._check_clock(response.headers.get("Date", ""))
        try:
            reply = msgspec.json.decode(response.content, type=kind, strict=False)
        except msgspec.DecodeError:
            cause = f"it answers HTTP {response.status_code}, and not as {self._product} does"
            raise SourceError(f"{self.name}: {cause}; check the address and the token") from None
        return reply, response.status_code

    def _check_clock(self, date: str) -> None:
        """A window that ends before the source's present would miss the latest work."""
        sent = parsedate_tz(date)
        if sent and (lead := mktime_tz(sent) * SECOND - wall_clock()) > _MOST_SKEW:
            cause = f"its clock is {format_duration(lead)} ahead of this machine's"
            raise SourceError(f"{self.name}: {cause}; set both right")

    def _send(self, method: str, path: str, content: Mapping[str, Any]) -> httpx.Response:
        source = self._source
        headers = {name: value.get_secret_value() for name, value in source.headers.items()}
        if source.token:
            headers["Authorization"] = f"Bearer {source.token.get_secret_value().strip()}"
        options: dict[str, Any] = {"headers": headers, "timeout": _PATIENCE, **content}
        try:
            url = f"{source.url.rstrip('/')}/{path}"
            return httpx.request(method, url, verify=self._trust, **options)
        except (httpx.LocalProtocolError, UnicodeError):
            raise SourceError(f"{self.name}: the token or a header is not plain text") from None
        except (httpx.HTTPError, OSError) as error:
            raise SourceError(f"{self.name} cannot be reached: {error}") from None

    @cached_property
    def _trust(self) -> ssl.SSLContext:
        return ssl.create_default_context(cafile=self._source.ca_file)
