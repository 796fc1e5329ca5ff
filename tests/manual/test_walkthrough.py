import subprocess
import sys

from tests.acceptance.conftest import machine, site  # noqa: F401
from tests.manual.pages import example


def test_the_python_examples_run(site):  # noqa: F811
    training = example("reference/jobs", "python", "Preemption")
    submitting = example("reference/jobs", "python", "Client")
    assert site.cli("run", "-A", "vision", sys.executable, "-c", training).stdout == "done\n"
    output = subprocess.check_output([sys.executable, "-c", submitting], env=site.environment)
    assert output.endswith(b"hello\n")
