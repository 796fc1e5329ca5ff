"""What stands before every door: the limits on a request's size, and the advice on a 429."""

from fastapi import Request, Response
from fastapi.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from fairgpu.api.problems import refuse
from fairgpu.model.errors import InvalidError, TooLargeError
from fairgpu.model.json_extent import check_extent
from fairgpu.model.limits import LARGEST_HEADERS, LARGEST_REQUEST, format_limit
from fairgpu.model.phrases import phrase
from fairgpu.web.routing import error_page, protected


class Limiting:
    """Unlike Starlette's limit, it refuses in each door's own shape, and before any parsing."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        request = Request(scope, receive)
        try:
            unread: list[Message] = [{"type": "http.request", "body": await _body(request)}]
        except ClientDisconnect:
            return None
        except InvalidError as error:
            return await (await _refused(request, error))(scope, receive, send)

        async def receive_again() -> Message:
            return unread.pop() if unread else await receive()

        async def send_with_advice(message: Message) -> None:
            if message.get("status") == 429:
                # Every allowance gains more than one request a second.
                MutableHeaders(scope=message).setdefault("Retry-After", "1")
            await send(message)

        return await self._app(scope, receive_again, send_with_advice)


async def _body(request: Request) -> bytes:
    declared = request.headers.get("content-length", "")
    _check_size(int(declared) if declared.isdecimal() else 0)
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        _check_size(len(body))
    check_extent(whole := bytes(body), "the request")
    return whole


def _check_size(size: int) -> None:
    if size > LARGEST_REQUEST:
        most = format_limit(LARGEST_REQUEST)
        raise TooLargeError(phrase("the request is over {most}; send less at once", most=most))


async def _refused(request: Request, error: InvalidError) -> Response:
    if "text/html" in request.headers.get("accept", ""):
        return protected(await run_in_threadpool(error_page, request, error))
    return await refuse(request, error)


class BoundedHeaders(HttpToolsProtocol):
    """httptools would gather an endless header in memory, before the application sees anything."""

    _outside_body = 0

    def data_received(self, data: bytes) -> None:
        self._outside_body += len(data)
        super().data_received(data)
        if self._outside_body > LARGEST_HEADERS and not self.transport.is_closing():
            self.send_400_response(
                f"the request's headers are over {format_limit(LARGEST_HEADERS)}"
            )

    def on_body(self, body: bytes) -> None:
        self._outside_body = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._outside_body = 0
        super().on_message_complete()
