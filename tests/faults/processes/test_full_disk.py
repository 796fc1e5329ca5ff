import pytest

from fairgpu.model.errors import UnavailableError
from tests.faults.processes.disks import small_disk
from tests.waiting import wait_until


@pytest.fixture
def disk(lab):
    with small_disk(lab.site) as disk:
        yield disk


def test_the_disk_fills_up_and_is_cleared(lab, disk):
    lab.site.serve()
    with lab.site.client() as client:
        with lab.holding():
            accepted = [lab.submit(client) for _ in range(10)]
            wait_until(lambda: len(list(client.jobs(states=["running"]))) == 8)
            wait_until(lambda: len(lab.diary("began")) == 8)
            disk.fill()
            with pytest.raises(UnavailableError, match=r"disk.*make room"):
                accepted.extend(lab.submit(client) for _ in range(200))
        wait_until(lambda: len(lab.diary("ended")) >= 8 and not lab.is_healthy())
        assert len(list(client.jobs())) == len(accepted)
        disk.free()
        wait_until(lab.is_healthy)
        accepted.append(lab.submit(client))
    lab.audit(accepted)
    errors = lab.logged("error")
    assert any("make room" in error for error in errors)
    assert max(errors.values()) == 1, errors


def test_with_the_database_elsewhere_jobs_end_and_new_ones_wait(lab, disk, database_url):
    lab.use_postgres(database_url)
    lab.site.serve()
    with lab.site.client() as client:
        with lab.holding():
            accepted = [lab.submit(client) for _ in range(2)]
            wait_until(lambda: len(lab.diary("began")) == 2)
            disk.fill()
            accepted.append(lab.submit(client))
            reason = wait_until(lambda: client.job(accepted[-1]).reason)
            assert "No space left on device" in reason
        assert [client.wait(job, 60).exit_code for job in accepted[:2]] == [1, 2]
        disk.free()
    lab.audit(accepted)
    assert list(lab.logged("error").values()) == [1]
