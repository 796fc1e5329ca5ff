import pytest

from tests.acceptance.conftest import machine as machine
from tests.faults.processes.lab import Lab


@pytest.fixture
def lab(machine):
    """With no server yet. However it is treated, it is to log no traceback."""
    yield Lab(machine)
    assert "traceback" not in machine.log.read_text().lower()
