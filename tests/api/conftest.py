import os
import socket
from contextlib import closing

import pytest

from tests.api.world import MACHINE, World


@pytest.fixture(scope="module")
def as_root():
    """Only a server that is root runs the jobs of those who are no admins."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "geteuid", lambda: 0)
        patch.setattr(socket, "gethostname", lambda: MACHINE)
        yield


@pytest.fixture(scope="module")
def world(as_root, tmp_path_factory):
    with closing(World(tmp_path_factory.mktemp("world") / "fairgpu.db")) as world:
        yield world
