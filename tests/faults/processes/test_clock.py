import sys
import time
from pathlib import Path

import pytest

from tests.waiting import wait_until

HOUR, DAY = 3600, 86_400
POLICY = """\
pools: {main: {nodes: {gpus: 2}}}
scheduling: {default_min_runtime: 30m}
accounts: {first: {budget: 1%}, second: {budget: 99%}}
"""


@pytest.fixture
def set_clock(lab):
    link, draft = lab.site.folder / "offset", lab.site.folder / "offset.new"

    def set_clock(seconds):
        draft.symlink_to(str(seconds))
        draft.replace(link)

    set_clock(0)
    lab.site.command = [sys.executable, Path(__file__).with_name("stepping.py"), link]
    (lab.site.folder / "policy.yaml").write_text(POLICY)
    return set_clock


def test_the_clock_steps_both_ways_while_the_server_is_up_and_down(lab, set_clock):
    site = lab.site
    site.serve()
    began = time.monotonic()
    with site.client() as client:
        with lab.holding():
            # A forward step passes its slice and its timeout, with rivals waiting.
            accepted = [lab.submit(client, account="first", gpus=2, timeout="1h")]
            site.until(accepted[0], "running")
            running_by = time.monotonic()
            for offset in (3 * HOUR, -2 * HOUR, 40 * DAY, -3 * DAY):
                set_clock(offset)
                accepted.append(lab.submit(client, account="second"))
                assert client.why(accepted[-1])
                (run,) = client.runs(accepted[0])
                assert run.outcome is None
                age = time.time() + offset - run.started_at.timestamp()
                assert -1 < age < time.monotonic() - began + 1
            site.kill()
            set_clock(5 * DAY)
            at_least = time.monotonic() - running_by
        wait_until((site.files / "runs/1.1/end").exists)
        at_most = time.monotonic() - began
        set_clock(DAY)
        site.serve()
        lab.audit(accepted)
        ((charged,),) = lab.query("SELECT sum(ended_at - started_at) FROM ledger WHERE job = 1")
        assert at_least - 0.1 < charged / 1000 < at_most + 0.1

        endless = client.submit(["sleep", "600"], account="first", min_runtime=1, timeout=1)
        wait_until(lambda: client.runs(endless))
        set_clock(-DAY)
        assert "timed out after 1s" in client.wait(endless, 60).reason
    spans = lab.query("SELECT ended_at - submitted_at FROM jobs")
    assert all(0 < span / 1000 < time.monotonic() - began for (span,) in spans)
    steps = ["forward by 3h", "back by 5h", "forward by 40d2h", "back by 43d", "forward by 4d"]
    warnings = [message.partition(";")[0] for message in lab.logged("warning", "error")]
    assert warnings[:5] == [f"the clock has stepped {step}" for step in steps]
