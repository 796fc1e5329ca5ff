"""Routes for shells."""

from fastapi import APIRouter

from fairgpu.api.dependencies import Caller, TheService
from fairgpu.model.shells import Heartbeat, Shell, ShellSpec

router = APIRouter(prefix="/shells", tags=["shells"])


@router.post("", status_code=201, summary="Ask for GPUs for a shell")
def open_shell(service: TheService, user: Caller, spec: ShellSpec) -> Shell:
    """Queues a job that only holds the GPUs. The caller starts the shell itself."""
    return service.shells.open(user, spec)


@router.post("/{job}/heartbeat", summary="Keep a shell open")
def keep_shell(service: TheService, user: Caller, job: str, heartbeat: Heartbeat) -> Shell:
    """A shell without heartbeats is cancelled, whether it waits or runs."""
    return service.shells.hear(user, job, heartbeat)
