import pytest

from tests.kubernetes.backend.site import Site
from tests.kubernetes.backend.wire import Wire


@pytest.fixture
def site(tmp_path, api, kubelet, namespace, fairgpu_kubeconfig, caplog, monkeypatch):
    """Not yet started. A test fails if any of fairgpu's threads met an unforeseen error."""
    monkeypatch.setattr("fairgpu.service.engine.workload.RETRY_DEFERRED", 100)
    site = Site(tmp_path / "data", api, kubelet, namespace)
    yield site
    site.close()
    assert not [record for record in caplog.get_records("call") if record.exc_info]


@pytest.fixture
def wire(monkeypatch):
    return Wire(monkeypatch)
