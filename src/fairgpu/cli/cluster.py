"""`status`, `nodes` and `drain`."""

from typing import Annotated

import typer
from typer import Option

from fairgpu.cli.budget_table import gpus_in_use, indented
from fairgpu.cli.jobs import LIVE, print_jobs
from fairgpu.cli.output import AsJson, print_json, print_table, say, seconds, time_until
from fairgpu.client.full import FullClient
from fairgpu.model.units import plural
from fairgpu.model.views import ForeignUse, Node

app = typer.Typer()


@app.command()
def status(as_json: AsJson = False) -> None:
    """Show use and the queue, by pool, account and job."""
    with FullClient() as client:
        pools, jobs = client.pools(), list(client.jobs(states=LIVE))[::-1]
        accounts = [b for b in client.budgets() if gpus_in_use(b) or b.queued_jobs]
    if as_json:
        print_json({"pools": pools, "accounts": accounts, "jobs": jobs})
        return
    print_table(
        ["POOL", "GPUS", "USED", "FREE", "RUNNING JOBS", "QUEUED JOBS", "QUEUED GPUS"],
        (
            (p.name, p.gpus, p.used_gpus, p.free_gpus, p.running_jobs, p.queued_jobs, p.queued_gpus)
            for p in pools
        ),
    )
    for pool in pools:
        if pool.outage:
            say(f"Nothing is being decided for {pool.name}: {pool.outage}.")
    if accounts:
        typer.echo()
        print_table(
            ["POOL", "ACCOUNT", "GUARANTEED", "FUNDED", "SPARE", "QUEUED JOBS", "QUEUED GPUS"],
            (
                (
                    b.pool if len(pools) > 1 else None,
                    indented(b),
                    b.guaranteed_gpus,
                    b.funded_gpus,
                    b.spare_gpus,
                    b.queued_jobs,
                    b.queued_gpus,
                )
                for b in accounts
            ),
        )
    if jobs:
        typer.echo()
        print_jobs(jobs)


@app.command()
def nodes(as_json: AsJson = False) -> None:
    """List nodes, and what is on them."""
    with FullClient() as client:
        found = client.nodes()
    if as_json:
        print_json(found)
        return
    print_table(
        ["NODE", "POOL", "RACK", "MODEL", "GPUS", "USED", "FREE", "JOBS", "NOTE"],
        (
            (
                n.name,
                n.pool,
                n.rack,
                n.model,
                n.gpus,
                n.used_gpus,
                n.free_gpus,
                ",".join(n.jobs),
                _node_note(n),
            )
            for n in found
        ),
    )


@app.command()
def drain(
    node: str,
    reason: Annotated[str | None, Option()] = None,
    undo: Annotated[bool, Option("--undo", help="Put it back in service.")] = False,
) -> None:
    """Empty a node as the slices on it end."""
    with FullClient() as client:
        if undo:
            client.undrain(node)
        else:
            client.drain(node, reason)
        in_pools = [each for each in client.nodes() if each.name == node]
    for each in in_pools:
        where = f"{node} in {each.pool}" if len(in_pools) > 1 else node
        say(f"{where}: {_node_note(each) or 'in service'}.")


def _foreign_note(use: ForeignUse) -> str:
    if use.card is not None:
        return f"card {use.card} is in use by {use.owner} (pid {use.pid})"
    account = f" ({use.account})" if use.account else ""
    return f"{plural(use.gpus, 'GPU')} held by {use.owner}{account}"


def _node_note(node: Node) -> str:
    notes = [*filter(None, [node.closed]), *map(_foreign_note, node.foreign)]
    if node.held_for:
        notes.append(f"held for job {node.held_for}")
    if node.draining:
        state = (
            f"draining, empty within {seconds(time_until(node.empty_by))}"
            if node.empty_by
            else "drained"
        )
        notes.append(f"{state} ({node.drain_reason})" if node.drain_reason else state)
    return "; ".join(notes)
