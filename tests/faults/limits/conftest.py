import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest

from tests.servers import aws
from tests.waiting import wait_until

CAPPED = [sys.executable, str(Path(__file__).with_name("capped.py"))]
POLICY = """\
pools: {main: {backend: local, nodes: {gpus: 2}}}
accounts: {lab: {budget: 100%, members: ["*"]}}
"""
LOWERED = ["REQUESTS_A_MINUTE=240", "FAILED_SIGN_INS_A_MINUTE=61", "MOST_LIVE_JOBS=25"]


def _environment():
    plain = {name: os.environ[name] for name in ("PATH", "LD_LIBRARY_PATH") if name in os.environ}
    return plain | aws.dummy_environment()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("capped")
    data, policy, log = folder / "data", folder / "policy.yaml", folder / "server.log"
    policy.write_text(POLICY)
    command = [*CAPPED, *LOWERED, "serve", "--data", data, "--port", "0", "--policy", policy]
    with (
        log.open("w") as errors,
        subprocess.Popen(command, stderr=errors, env=_environment()) as run,
    ):
        try:
            address = data / "server.url"
            wait_until(lambda: run.poll() or (address.exists() and address.read_text()), 120)
            url, token = address.read_text().strip(), (data / "admin.token").read_text().strip()
            headers = {"Authorization": f"Bearer {token}"}
            with httpx.Client(base_url=url, headers=headers, timeout=120, trust_env=False) as http:
                yield SimpleNamespace(url=url, token=token, http=http, data=data, pid=run.pid)
                assert http.get("/healthz").status_code == 200
        finally:
            run.terminate()
    assert "Traceback" not in log.read_text()


@pytest.fixture
def refusal(tmp_path):
    """What a command says as it fails."""

    def run(*arguments, **environment):
        environment = _environment() | {"HOME": str(tmp_path)} | environment
        command = [*CAPPED, *map(str, arguments)]
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 1, done.stderr[-2000:]
        assert "Traceback" not in done.stderr
        return " ".join(done.stderr.split())

    return run
