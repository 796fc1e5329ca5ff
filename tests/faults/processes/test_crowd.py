import pytest

from tests.faults.processes.crowd import CLIENTS, Crowd


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_fifty_clients_at_once_meet_no_error(lab, kind, request):
    if kind == "postgres":
        lab.use_postgres(request.getfixturevalue("database_url"))
    lab.site.serve()
    crowd = Crowd(lab.site.url, lab.site.token, lab.submit)
    crowd.work(rounds=1)
    assert len(crowd.ran) == CLIENTS
    lab.audit(crowd.ran)
    assert not lab.logged("warning", "error")
