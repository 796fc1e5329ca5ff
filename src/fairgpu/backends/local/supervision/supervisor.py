"""Sees one run through to its end, whether or not a server is there."""

import os
import select
import signal
import time
from contextlib import suppress
from math import inf
from pathlib import Path

from .folder import DISK_FULL, End, Ending, RunFolder
from .identity import RefusedUserError, identity_of, own_identity
from .output import Output
from .plan import Plan
from .replicas import CANNOT_RUN, environments, spawn
from .stopping import Deadlines, StopRequest
from .tree import ProcessTree

_AFTER_FAILURE = StopRequest(grace=10, warn=False)
_RECHECK = 0.05
"""Only a child's death wakes us, so we look again for whatever else should be dying."""
_LONGEST_SLEEP = 3600.0
_RETRY = 1.0


class Supervisor:
    def __init__(self, plan: Plan, folder: RunFolder, control: int) -> None:
        self._plan = plan
        self._folder = folder
        self._control = control
        self._output = Output(plan.log, plan.largest_log, plan.log_tail)
        self._tree = ProcessTree()
        self._wakeups = _wake_on_child_exit()
        self._complaints, self._complaints_sink = os.pipe()
        os.set_blocking(self._complaints, False)
        self._replicas: dict[int, int] = {}
        """The number of each living replica, by process id."""
        self._deadlines = Deadlines()
        self._warned = False
        self._terminated = False
        self._end: End | None = None

    def run(self) -> None:
        self._output.take_over_stderr()
        try:
            self._start()
        except RefusedUserError as error:
            self._conclude(CANNOT_RUN, str(error))
        except OSError as error:
            if error.errno in DISK_FULL and not self._replicas:
                self._end = End(Ending.DEFERRED, "the server's disk is full")
            self._conclude(CANNOT_RUN, f"the server's machine could not start the run: {error}")
        while not self._tree.is_empty():
            self._sleep(self._send_due_signals())
            self._reap()
        self._output.copy()
        self._output.finish()
        assert self._end is not None
        if self._end.detail:
            self._output.note(self._end.detail)
        record_patiently(self._folder, self._end.stamped())

    def _start(self) -> None:
        plan = self._plan
        user = own_identity() if plan.unix_user is None else identity_of(plan.unix_user)
        for private in (self._folder.inbox, Path(plan.checkpoints)):
            private.mkdir(0o700, exist_ok=True)
            user.give(private)
        # Opening /dev/stdout asks for the right to the pipe anew. Only Linux has owners on pipes.
        with suppress(OSError):
            user.give(self._output.sink)
        for number, environment in enumerate(environments(plan, user)):
            pid = spawn(plan, user, environment, self._output.sink, self._complaints_sink)
            self._replicas[pid] = number
            self._tree.add(pid)

    def _send_due_signals(self) -> float:
        """Returns how long it is until the next is due."""
        moment = time.monotonic()
        # After SIGTERM a wrapper shell dies at once, while the program under it is still saving.
        only_leftovers = not self._replicas and not self._terminated
        if only_leftovers or moment >= self._deadlines.kill:
            self._terminated |= bool(self._replicas)
            self._tree.signal(signal.SIGKILL)
            return _RECHECK
        if self._warned and not self._terminated:
            term = self._deadlines.term(watched=self._folder.is_watched())
            if moment < term:
                return term - moment
            self._terminated = True
            self._tree.signal(signal.SIGTERM)
        return min(self._deadlines.kill - moment, inf if self._replicas else _RECHECK)

    def _sleep(self, timeout: float) -> None:
        sources = [self._wakeups, self._output.source, self._control]
        ready, _, _ = select.select(sources, [], [], min(timeout, _LONGEST_SLEEP))
        if self._wakeups in ready:
            _drain(self._wakeups)
        if self._output.source in ready:
            self._output.copy()
        if self._control in ready:
            for line in _drain(self._control).splitlines():
                self._stop(StopRequest.decode(line))

    def _reap(self) -> None:
        for pid, code in self._tree.reap():
            number = self._replicas.pop(pid, None)
            if number is not None and (code or not self._replicas):
                self._conclude(code, self._explain(number, code))

    def _explain(self, replica: int, code: int) -> str | None:
        if code and (complaints := _drain(self._complaints)):
            return complaints.splitlines()[0].decode(errors="replace")
        if self._replicas and not self._warned:
            return f"replica {replica} exited with code {code}, so the others were stopped"
        return None

    def _conclude(self, code: int, detail: str | None) -> None:
        """The first failure decides how the run ended, or else the last replica."""
        if self._end is not None:
            return
        noticed = self._warned and (self._terminated or self._folder.is_watched())
        self._end = End(Ending.EXITED, detail, code, self._warned, noticed)
        # In a stop, the first replica to have saved must not shorten the others' grace.
        if self._replicas and not self._warned:
            self._stop(_AFTER_FAILURE)

    def _stop(self, request: StopRequest) -> None:
        self._folder.warn()
        self._warned = True
        self._deadlines = self._deadlines.tightened(request, time.monotonic())


def record_patiently(folder: RunFolder, end: End) -> None:
    """Where files are copied on write, as on ZFS, no room can be kept: then wait for some."""
    while True:
        try:
            return folder.record_end(end)
        except OSError as error:
            if error.errno not in DISK_FULL:
                raise
        time.sleep(_RETRY)


def _wake_on_child_exit() -> int:
    source, sink = os.pipe()
    os.set_blocking(source, False)
    os.set_blocking(sink, False)
    signal.set_wakeup_fd(sink, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    return source


def _drain(pipe: int) -> bytes:
    try:
        return os.read(pipe, 65536)
    except BlockingIOError:
        return b""
