import socket
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
import trustme

from fairgpu.model.jobs import RunId
from tests.service.rig import POLICY
from tests.waiting import wait_until


def test_a_follower_answers_as_the_leader_does(replica):
    leader, follower = replica(), replica()
    assert follower.submit().status_code == 201
    wait_until(lambda: follower.call("GET", "/jobs/1").json()["state"] == "running")
    for path in ("/pools", "/nodes", "/jobs/1/log?offset=3", "/jobs/1/runs", "/jobs/9/why"):
        ours, theirs = follower.call("GET", path), leader.call("GET", path)
        del ours.headers["date"], theirs.headers["date"]
        assert (ours.status_code, ours.content) == (theirs.status_code, theirs.content)
        assert ours.headers == theirs.headers
    assert "no node" in follower.call("POST", "/nodes/%2E%2E/drain", {}).json()["detail"]
    assert follower.call("GET", "/pools", headers={"Authorization": ""}).status_code == 401
    assert follower.http.get("/healthz").status_code == 200


def test_each_change_through_a_follower_happens_once_and_reaches_the_engine(replica, site):
    _, follower = replica(), replica()
    follower.submit()
    for method, path, body in (
        ("PATCH", "/jobs/1", {"priority": 2}),
        ("POST", "/jobs/1/extend", {"by": "1h"}),
        ("PUT", "/policy", {"source": POLICY.replace("[bo]", "[bea]")}),
        ("POST", "/nodes/n0/drain", {}),
        ("POST", "/nodes/n0/undrain", None),
        ("POST", "/jobs/1/cancel", None),
    ):
        assert follower.call(method, path, body).is_success
    wait_until(lambda: RunId(1, 1) in site.stops)
    actions = Counter(entry["action"] for entry in follower.call("GET", "/audit").json()["items"])
    once = ("create-token", "submit", "priority", "extend", "drain", "undrain", "cancel")
    assert actions == dict.fromkeys(once, 1) | {"apply": 2}


def test_with_no_leader_it_serves_what_the_database_has_and_says_why_not_the_rest(replica):
    only = replica(patience=0)
    only.submit()
    only.service.election.retire()
    refusal = only.submit()
    assert refusal.status_code == 503
    assert "no replica leads" in refusal.json()["detail"]
    assert only.call("POST", "/jobs/1/cancel").is_success
    assert len(only.call("GET", "/jobs").json()["items"]) == 1


def test_a_request_is_forwarded_only_once(replica):
    with_wrong_url = replica()
    follower = replica(patience=0)
    with with_wrong_url.store.write() as transaction:
        transaction.connection.exec_driver_sql(f"UPDATE leader SET url = '{follower.url}'")
    wait_until(lambda: follower.service.election.leader.url == follower.url)
    assert "what answers there does not lead" in follower.submit().json()["detail"]


@pytest.mark.parametrize(("key", "status"), [("a", 201), ("", 503)])
def test_what_a_silent_leader_took_is_sent_again_only_if_that_is_safe(replica, key, status):
    with socket.create_server(("127.0.0.1", 0)) as silent, ThreadPoolExecutor(1) as thread:
        leader, follower = (
            replica(advertise=f"http://127.0.0.1:{silent.getsockname()[1]}"),
            replica(),
        )
        asked = thread.submit(follower.submit, headers={"Idempotency-Key": key})
        with silent.accept()[0]:
            leader.service.election.retire()
            assert asked.result().status_code == status
    assert key or "may have taken effect" in asked.result().json()["detail"]


def test_over_tls_only_the_shared_certificate_is_trusted_whatever_it_names(replica, tmp_path):
    authority = trustme.CA()
    for name in ("shared", "sibling"):
        issued = authority.issue_cert("fairgpu.example.org").private_key_and_cert_chain_pem
        (tmp_path / name).write_bytes(issued.bytes() + authority.cert_pem.bytes())
    replica(cert=tmp_path / "shared")
    assert replica(cert=tmp_path / "shared").submit().status_code == 201
    refusal = replica(cert=tmp_path / "sibling", patience=0).submit().json()["detail"]
    assert "CERTIFICATE_VERIFY_FAILED" in refusal


def test_a_replica_with_tls_sends_no_token_in_the_clear(replica, tmp_path):
    issued = trustme.CA().issue_cert("fairgpu.example.org")
    issued.private_key_and_cert_chain_pem.write_to_path(tmp_path / "cert")
    replica()
    refusal = replica(cert=tmp_path / "cert", patience=0).submit().json()["detail"]
    assert "the same --tls-cert" in refusal
