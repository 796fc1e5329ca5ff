from types import SimpleNamespace

import pytest

from fairgpu.model.errors import InvalidError
from fairgpu.model.findings import Platform, Resource
from fairgpu.policy.policy import Policy
from fairgpu.policy.zombies import ZombiesSection
from fairgpu.zombies.scope import WORKLOAD, Exemption, account_of
from tests.manual.pages import example

POLICY = """\
pools: {main: {nodes: {gpus: 8}}}
accounts:
  lab: {namespaces: [shared], accounts: {a: {namespaces: [own]}, b: {}}}
  other: {}
"""


@pytest.mark.parametrize(
    ("namespace", "label", "account"),
    [
        ("own", None, "lab/a"),
        ("own", "other", "lab/a"),
        ("shared", "lab.b", "lab/b"),
        ("shared", None, "lab"),
        ("elsewhere", "other", "other"),
        ("elsewhere", "lab.a", None),
        (None, "lab", "lab"),
        (None, "misspelt", None),
        ("elsewhere", None, None),
    ],
)
def test_the_account_comes_from_the_label_or_the_namespace(namespace, label, account):
    resource = Resource(
        platform=Platform.KUBERNETES, type="Job", name="x", namespace=namespace, account=label
    )
    assert account_of(resource, Policy.parse(POLICY)) == account


@pytest.mark.parametrize(
    ("section", "said"),
    [
        ("notice: {delete: 71h}", "under 72h"),
        ("notice: {expird: 1h}", 'did you mean "expired"'),
        ("actions: [{kinds: [oversized]}]", "only ever reported"),
        ("actions: [{kinds: [idle_gpu], delete: true}]", "only what has expired"),
        ("actions: [{kinds: [idle_gpu], accounts: []}]", '"accounts" is empty'),
        ("actions: [{kinds: [idle_gpu], accounts: }]", '"accounts" is empty'),
        ("actions: [{kinds: [idle_gpu], accounts: [lb]}]", 'did you mean "lab"'),
        ("actions: [{kinds: [idle_gpu], namespace: [x]}]", 'did you mean "namespaces"'),
        ("actions: [{accounts: [lab]}]", '"kinds" is missing'),
    ],
)
def test_a_doubtful_rule_is_refused(section, said):
    with pytest.raises(InvalidError, match=f"policy:5: .*{said}"):
        Policy.parse(f"{POLICY}zombies: {{{section}}}")


def test_the_manual_gives_every_key_with_its_default():
    defaults = example("reference/zombies", "yaml", "actions_per_hour")
    section = Policy.parse(POLICY + defaults).file.zombies
    assert section.model_dump(exclude_unset=True) == ZombiesSection().model_dump()


@pytest.mark.parametrize(
    ("name", "address", "pattern", "covered"),
    [
        ("s3://models/run-1/", {}, "s3://models/run-1", True),
        ("s3://models/run-10/", {}, "s3://models/run-1", False),
        ("12", {WORKLOAD: "prod/standby-1"}, "prod/standby-*", True),
        ("12", {WORKLOAD: "prod/other"}, "prod/standby-*", False),
    ],
)
def test_an_exemption_covers_each_name_that_people_use(name, address, pattern, covered):
    resource = Resource(platform=Platform.JOB, type="job", name=name, address=address)
    terms = {"kind": None, "account": None, "namespace": None, "reason": "", "author": ""}
    case = SimpleNamespace(resource=resource, kind="idle_gpu")
    assert Exemption(resource=pattern, until=1, **terms).covers(case) is covered
