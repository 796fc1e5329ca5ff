import os
import random
import time
from contextlib import ExitStack
from itertools import cycle, islice
from subprocess import PIPE, Popen

from tests.waiting import wait_until

KILLS = int(os.environ.get("FAIRGPU_TEST_KILLS", "4"))


def test_a_loaded_server_is_killed_at_random_moments(lab):
    site = lab.site
    site.serve()
    with lab.load() as load:
        # With none, the blow falls while the server is still adopting runs.
        for jobs in islice(cycle((25, 0, 10, 3)), KILLS):
            load.wait_for_more(jobs)
            time.sleep(random.uniform(0, 0.05))
            site.kill()
            site.serve()
        load.wait_for_more(5)
    lab.audit(load.accepted)
    assert not lab.logged("warning", "error")
    with site.client() as client:
        for job in load.accepted:
            assert b"".join(client.logs(job)) == f"output of {job}\n".encode()
    deferred = lab.query("SELECT * FROM runs WHERE outcome = 'deferred'")
    print(f"{KILLS} kills, {len(load.accepted)} jobs, {len(deferred)} starts put off")


def test_of_two_servers_started_on_one_folder_one_serves_and_the_other_says_why_not(lab):
    site = lab.site
    command = [*site.command, "serve", "--data", site.data, "--port=0", "--policy=policy.yaml"]
    with ExitStack() as stack:
        rivals = []
        for _ in range(2):
            rivals.append(stack.enter_context(Popen(command, cwd=site.folder, stderr=PIPE)))
            stack.callback(rivals[-1].kill)
        (loser,) = wait_until(lambda: [each for each in rivals if each.poll() is not None], 90)
        refusal = f"error: another server is using {site.data}; stop it, or pass another --data\n"
        assert (loser.returncode, loser.stderr.read().decode()) == (1, refusal)
        site.connect()
        with site.client() as client:
            accepted = [lab.submit(client) for _ in range(3)]
        lab.audit(accepted)
