"""Runs that are over, so that a call that was still on its way does not start one again."""

from collections import OrderedDict

from fairgpu.model.jobs import RunId

_MOST = 10_000


class Forgotten:
    """Only the latest are kept. The caller locks."""

    def __init__(self) -> None:
        self._runs: OrderedDict[RunId, None] = OrderedDict()

    def add(self, run: RunId) -> None:
        self._runs[run] = None
        if len(self._runs) > _MOST:
            self._runs.popitem(last=False)

    def __contains__(self, run: RunId) -> bool:
        return run in self._runs
