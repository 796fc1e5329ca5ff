import pytest

from tests.kubernetes.zombies.yard import Yard
from tests.servers import chart


@pytest.fixture(scope="module")
def scanners_kubeconfig(control_plane):
    return chart.grant_zombie_rights(control_plane[0])


@pytest.fixture
def yard(cluster, kubelet, namespace, scanners_kubeconfig):
    return Yard(cluster, kubelet, namespace, scanners_kubeconfig)
