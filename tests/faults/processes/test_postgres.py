import pytest

from fairgpu.model.errors import UnavailableError
from tests.servers.postgres import PASSWORD
from tests.waiting import wait_until


def test_postgresql_is_restarted_under_load(lab, postgres, database_url):
    lab.use_postgres(database_url)
    lab.site.serve()
    with lab.load() as load, lab.site.client() as client:
        for immediate in (False, True):
            load.wait_for_more(20)
            with lab.holding():
                wait_until(lambda: len(lab.diary("began")) > len(lab.diary("ended")))
                postgres.stop(immediate=immediate)
            try:
                wait_until(lambda: lab.diary("began") == lab.diary("ended"))
                wait_until(lambda: not lab.is_healthy())
                with pytest.raises(UnavailableError, match=r"the database test\d+ at .* failed"):
                    lab.submit(client)
                if immediate:
                    # This outage outlasts the lease, and the other does not.
                    wait_until(lambda: "no longer leads" in lab.site.log.read_text())
            finally:
                postgres.start()
            wait_until(lab.is_healthy)
        load.wait_for_more(20)
    lab.audit(load.accepted)
    errors = lab.logged("error")
    assert errors
    assert all("the database test" in error for error in errors), errors
    assert max(errors.values()) <= 2, errors
    assert PASSWORD not in lab.site.log.read_text()
