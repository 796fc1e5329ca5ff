"""How errors become replies."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from fastapi import Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse

from fairgpu.model.errors import HTTP_STATUS, FairgpuError, InvalidError


@dataclass
class Problem:
    detail: str


async def refuse(_: Request, error: FairgpuError) -> JSONResponse:
    status = HTTP_STATUS.get(type(error), 500)
    detail = str(error).encode(errors="replace").decode()
    headers = {"WWW-Authenticate": "Bearer"} if status == 401 else None
    return JSONResponse({"detail": detail}, status, headers)


async def refuse_malformed(request: Request, error: RequestValidationError) -> JSONResponse:
    """FastAPI's own reply would echo the input, which may hold a job's environment."""
    return await refuse(request, InvalidError("; ".join(map(_describe, error.errors()[:5]))))


def _describe(fault: Mapping[str, Any]) -> str:
    if fault["type"] == "json_invalid":
        return f"the body is not JSON: {fault['ctx']['error']}, at character {fault['loc'][-1]}"
    not_text = fault["type"] == "string_unicode"
    cause = "this is not valid UTF-8 text; rename or retype it" if not_text else fault["msg"]
    return f"{'.'.join(map(str, fault['loc']))}: {cause}"


HANDLERS: dict[Any, Any] = {FairgpuError: refuse, RequestValidationError: refuse_malformed}
