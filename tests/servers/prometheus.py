"""A real Prometheus, whose past is written by the test.

    with PrometheusServer([series("up", {"job": "a"}, start, end, 1)]) as server:
        Prometheus(server.source).at("up", end)

It takes a second or two to start, so the tests of a module share one, with names of their own.
"""

import json
import subprocess
from collections.abc import Iterable
from functools import cache
from itertools import repeat
from typing import NamedTuple

from fairgpu.model.units import MINUTE
from fairgpu.settings.prometheus import PrometheusSource
from tests.servers.install import program
from tests.servers.process import Server


class Backfill(NamedTuple):
    name: str
    labels: dict[str, str]
    points: Iterable[tuple[int, float]]
    """Instants in milliseconds, in order, and values."""


def series(name, labels, start, end, value, every=5 * MINUTE):
    """Scrapes up to and including `end`. `value` may be a function of time, and None is a gap."""
    instants = range(start, end + 1, every)
    if not callable(value):
        return Backfill(name, labels, zip(instants, repeat(value)))
    return Backfill(name, labels, ((at, v) for at in instants if (v := value(at)) is not None))


class PrometheusServer(Server):
    ready_path = "/-/ready"

    def __init__(self, backfills=(), flags=()):
        super().__init__()
        self._backfills, self._flags = backfills, flags
        self.source = PrometheusSource(url=self.url)

    def __enter__(self):
        (self.folder / "prometheus.yml").touch()
        self._backfill()
        return super().__enter__()

    def command(self):
        return [
            program("prometheus"),
            f"--web.listen-address=127.0.0.1:{self.port}",
            "--storage.tsdb.retention.time=10y",
            *self._flags,
        ]

    def _backfill(self):
        past, seconds = self.folder / "past.txt", cache(lambda at: f"{at / 1000:.3f}")
        with past.open("w") as file:
            for name, labels, points in self._backfills:
                pairs = (f"{k}={json.dumps(v, ensure_ascii=False)}" for k, v in labels.items())
                head = f"{name}{{{','.join(pairs)}}}" if labels else name
                file.write("".join([f"{head} {value} {seconds(at)}\n" for at, value in points]))
            file.write("# EOF\n")
        # promtool reads the whole file once for each block, so blocks are as long as can be.
        create = ["tsdb", "create-blocks-from", "openmetrics", "--max-block-duration=4374h"]
        done = subprocess.run(
            [program("promtool"), *create, past, self.folder / "data"],
            env={"TMPDIR": str(self.folder)},
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        past.unlink()
