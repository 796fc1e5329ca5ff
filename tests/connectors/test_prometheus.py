import httpx
import pytest

from fairgpu.connectors.errors import SourceError
from fairgpu.connectors.prometheus.api import Prometheus
from fairgpu.connectors.web import Web
from fairgpu.settings.prometheus import PrometheusSource

HINT = 'PromQL info: metric might not be a counter, name does not end in _total: "calls"'


@pytest.fixture
def answer(monkeypatch):
    def answer(**remarks):
        data = {"result": [{"metric": {}, "value": [1, "7"]}]}
        reply = httpx.Response(200, json={"status": "success", "data": data, **remarks})
        monkeypatch.setattr(Web, "send", lambda *_, **__: reply)
        return Prometheus(PrometheusSource(url="http://prometheus.invalid")).at("calls", 1000)

    return answer


@pytest.mark.parametrize("field", ["warnings", "infos"])
def test_a_hint_about_a_name_spoils_no_answer(answer, field):
    assert [each.points for each in answer(**{field: [HINT]})] == [[(1, 7)]]


def test_any_other_warning_does(answer):
    with pytest.raises(SourceError, match="warns of its own answer: results truncated"):
        answer(warnings=[HINT, "results truncated due to limit"])
