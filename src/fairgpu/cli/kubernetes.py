"""Bringing fairgpu to a cluster, and taking it away. Their parts load only when they run."""

import sys
from contextlib import closing
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from fairgpu.cli.output import plain, say
from fairgpu.client.full import FullClient
from fairgpu.model.errors import InvalidError
from fairgpu.model.text import document_from, read_document

if TYPE_CHECKING:
    from fairgpu.formats.drafts import Draft

app = typer.Typer()
admission = typer.Typer(help="Use the admission rules elsewhere.", no_args_is_help=True)
importing = typer.Typer(help="Draft a policy from another scheduler's.", no_args_is_help=True)
app.add_typer(admission, name="admission")
app.add_typer(importing, name="import")

Namespace = Annotated[str, Option(help="The one that the chart is installed in.")]


class Engine(StrEnum):
    VAP = "vap"
    GATEKEEPER = "gatekeeper"


@admission.command()
def export(
    engine: Annotated[
        Engine, Option("--format", help="ValidatingAdmissionPolicy, or OPA Gatekeeper.")
    ] = Engine.VAP,
    policy: Annotated[Path | None, Option(help="A file, in place of the policy in force.")] = None,
    namespace: Namespace = "fairgpu",
) -> None:
    """Print the webhook's checks, as manifests for an engine that runs without fairgpu."""
    from fairgpu.admission.export import gatekeeper, validating_policy
    from fairgpu.admission.export.rules import Rules, as_yaml
    from fairgpu.policy.policy import Policy

    if policy:
        parsed = Policy.read(policy)
    else:
        with FullClient() as client:
            parsed = Policy.parse(client.policy(None).source)
    write = validating_policy.objects if engine is Engine.VAP else gatekeeper.objects
    typer.echo(as_yaml(write(Rules.of(parsed, namespace))), nl=False)


@importing.command()
def kueue(
    files: Annotated[
        list[Path] | None, Argument(help="From `kubectl get -o yaml`. Default: standard input.")
    ] = None,
) -> None:
    """Print a policy drafted from Kueue's queues, cohorts and flavors, and say what it lacks."""
    from fairgpu.formats.kueue.draft import KUBECTL, draft_policy
    from fairgpu.formats.kueue.objects import KueueObjects

    if not files and sys.stdin.isatty():
        raise InvalidError(f"there is nothing to import; name a file, or pipe in `{KUBECTL}`")
    objects = KueueObjects()
    for file in files or [Path("-")]:
        if str(file) == "-":
            objects.read(document_from(sys.stdin.buffer, "stdin"), "stdin")
        else:
            objects.read(read_document(file), str(file))
    _print_draft(draft_policy(objects))


@importing.command("aws-batch")
def aws_batch(
    queue: Annotated[str, Argument(help="Its name or ARN.")],
    region: Annotated[str | None, Option(help="By default, that of your AWS settings.")] = None,
) -> None:
    """Print a policy drafted from an AWS Batch queue's quota shares, and say what it lacks."""
    from fairgpu.connectors.aws_batch import read_queue
    from fairgpu.formats.aws_batch import draft_policy

    _print_draft(draft_policy(read_queue(queue, region)))


def _print_draft(draft: "Draft") -> None:
    typer.echo(draft.source, nl=False)
    for note in draft.notes:
        say(f"note: {note}")


@app.command()
def uninstall(
    namespace: Namespace = "fairgpu",
    dry_run: Annotated[bool, Option("--dry-run", help="Only say what would change.")] = False,
) -> None:
    """Remove the webhooks, stop the server, and release all it holds in KUBECONFIG's cluster."""
    from fairgpu.admission.uninstall import uninstall
    from fairgpu.platforms.kubernetes.api import connect

    with closing(connect()) as api:
        for step in uninstall(api, namespace, dry_run=dry_run):
            if step.is_change:
                typer.echo(plain(step.text))
            else:
                say(f"note: {step.text}")
    if dry_run:
        say("A dry run: nothing was changed.")
