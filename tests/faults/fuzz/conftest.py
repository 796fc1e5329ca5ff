from contextlib import closing

import msgspec
import pytest

from tests.service.rig import Rig


@pytest.fixture(scope="module")
def rig_job(tmp_path_factory):
    """A job as the API lists it."""
    with closing(Rig(tmp_path_factory.mktemp("rig") / "fairgpu.db")) as rig:
        return msgspec.to_builtins(rig.job(rig.submit()))
