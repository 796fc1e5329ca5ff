"""The examples on the pages about money, budgets and notices."""

import re
import shlex

import pytest
import typer

from fairgpu.cli.main import app
from fairgpu.policy.policy import Policy
from fairgpu.settings.file import Settings
from tests.acceptance.test_docs import examples

SITE = {
    "pools": "pools: {h100: {nodes: {gpus: 8}}}\n",
    "accounts": "accounts: {language: {accounts: {pretrain: {}}}}\n",
}


@pytest.mark.parametrize("page", ["costs", "bills", "reviews", "notices"])
def test_the_policies_and_settings_are_sound(page, monkeypatch):
    for source in examples(f"docs/{page}.md", "yaml"):
        keys = set(re.findall(r"^(\w+):", source, re.MULTILINE))
        if keys <= Settings.model_fields.keys():
            for name in re.findall(r"\$\{(\w+)\}", source):
                monkeypatch.setenv(
                    name, "secret" if name == "GIT_TOKEN" else "https://example.org/x"
                )
            assert Settings.parse(source).model_fields_set == keys
        else:
            rest = "".join(text for key, text in SITE.items() if key not in keys)
            assert Policy.parse(source + rest).file.model_fields_set >= keys


@pytest.mark.parametrize("page", ["costs", "bills", "reports", "managing", "reviews", "notices"])
def test_the_commands_and_their_options_exist(page):
    root = typer.main.get_command(app)
    for line in "".join(examples(f"docs/{page}.md", "sh")).splitlines():
        command, (_, *words) = root, shlex.split(line.partition(" -- ")[0], comments=True)
        while words and hasattr(command, "get_command") and not words[0].startswith("-"):
            command = command.get_command(typer.Context(command), words.pop(0))
            assert command, line
        options = {name for each in command.params for name in each.opts}
        assert {word for word in words if word.startswith("--")} <= options, line
