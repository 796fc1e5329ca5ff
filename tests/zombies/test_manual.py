"""The examples on the pages about zombies."""

import pytest

from fairgpu.policy.policy import Policy
from fairgpu.settings.file import Settings, Sources
from tests.acceptance.test_docs import examples


@pytest.mark.parametrize("page", ["scanning", "traffic", "expiry", "storage", "aws"])
def test_the_settings_parse(page, monkeypatch):
    monkeypatch.setenv("PROMETHEUS_TOKEN", "secret")
    for example in examples(f"docs/{page}.md", "yaml"):
        assert Settings.parse(example).sources != Sources()


def test_the_rules_for_actions_parse():
    rules, _ = examples("docs/zombies.md", "yaml")
    policy = Policy.parse(
        f"pools: {{a: {{nodes: {{gpus: 1}}}}}}\naccounts: {{language: }}\n{rules}"
    )
    assert [rule.delete for rule in policy.file.zombies.actions] == [False, True]
