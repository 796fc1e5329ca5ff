import pytest

from fairgpu.model.errors import ConflictError, InvalidError
from fairgpu.store.jobs import JobFilter
from fairgpu.store.records import UserRecord
from tests.service.rig import POLICY

CHANGED = POLICY.replace("b: {budget: 50%", "b: {budget: 25%")
WITHOUT_B = POLICY.replace("  b: {budget: 50%, members: [bo]}\n", "")


@pytest.fixture
def governance(rig):
    return rig.service.governance


def budget_of_b(rig):
    return next(b.budget_gpus for b in rig.service.overview.budgets() if b.account == "b")


def test_a_dry_run_shows_the_diff_and_changes_nothing(rig, governance):
    change = governance.apply(rig.admin, CHANGED, dry_run=True)
    assert "+  b: {budget: 25%" in change.diff
    assert (change.applied, budget_of_b(rig)) == (False, 4)
    assert (governance.apply(rig.admin, CHANGED).revision, budget_of_b(rig)) == (2, 2)


def test_an_export_applies_as_no_change(rig, governance):
    change = governance.apply(rig.admin, governance.export().source)
    assert (change.diff, change.revision) == ("", 1)


def test_a_bad_policy_leaves_the_one_in_force(rig, governance):
    with pytest.raises(InvalidError, match=r"new\.yaml:11: budgets at the top add up to 125%"):
        governance.apply(rig.admin, CHANGED.replace("25%", "75%"), name="new.yaml")
    assert governance.export().number == 1


def test_a_stale_export_does_not_undo_someone_elses_edit(rig, governance):
    stale = governance.export().source
    governance.apply(UserRecord(name="other", admin=True), CHANGED)
    with pytest.raises(ConflictError, match="revision 2 by other"):
        governance.apply(rig.admin, stale)
    assert governance.apply(rig.admin, stale, force=True).applied


def test_one_export_may_be_edited_again_but_another_may_not_undo_it(rig, governance):
    export = governance.export().source
    for share in ("25%", "20%"):
        edited = export.replace("b: {budget: 50%", f"b: {{budget: {share}")
        assert governance.apply(rig.admin, edited, name="mine.yaml").applied
    with pytest.raises(ConflictError, match="revision 3 by admin"):
        governance.apply(rig.admin, export, name="old.yaml")


def test_an_account_with_jobs_stays_and_its_history_outlives_it(rig, governance):
    job = rig.submit("b")
    with pytest.raises(ConflictError, match="account b cannot be removed: it has 1 job"):
        governance.apply(rig.admin, WITHOUT_B)
    rig.wait("2h")
    rig.exit(job)
    governance.apply(rig.admin, WITHOUT_B)
    listed = rig.service.jobs.page(rig.admin, JobFilter(account="b"), None, 9).items
    assert [each.id for each in listed] == [job]
    governance.apply(rig.admin, POLICY)
    assert [b.used_gpu_hours for b in rig.service.overview.budgets() if b.account == "b"] == [2]


def test_every_change_is_audited(rig, governance):
    jobs, users, job = rig.service.jobs, rig.service.users, rig.submit()
    jobs.set_priority(rig.admin, job, 2)
    jobs.extend(rig.admin, job, "1h")
    jobs.cancel(rig.admin, job)
    governance.drain(rig.admin, "n0", None)
    users.add(rig.admin, "ada", False, None)
    users.change(rig.admin, "ada", True, None, None)
    rig.service.tokens.revoke(rig.admin, rig.service.tokens.create(rig.admin, "ada", None).id)
    assert [entry.action for entry in reversed(governance.audit(rig.admin, None, 99).items)] == [
        *("apply", "submit", "priority", "extend", "cancel", "drain"),
        *("add-user", "change-user", "create-token", "revoke-token"),
    ]
