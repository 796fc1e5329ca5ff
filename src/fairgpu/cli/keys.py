"""`keys`: access keys for the Batch API."""

from typing import Annotated

import typer
from typer import Argument, Option

from fairgpu.cli.output import AsJson, print_json, print_table, say
from fairgpu.client.keys import KeysClient

app = typer.Typer(help="Manage access keys for the AWS Batch API.", no_args_is_help=True)


@app.command("list")
def list_keys(as_json: AsJson = False) -> None:
    """List your access keys, or as an admin everyone's."""
    with KeysClient() as client:
        found = client.keys()
    if as_json:
        print_json(found)
    elif not found:
        say("There are no access keys; `fairgpu keys create` makes one.")
    else:
        rows = ((k.id, k.user, k.name, k.created_at, k.revoked_at) for k in found)
        print_table(["ID", "USER", "NAME", "CREATED", "REVOKED"], rows)


@app.command()
def create(
    user: Annotated[str | None, Option(help="For someone else; only admins may.")] = None,
    name: Annotated[str | None, Option(help="What it is for.")] = None,
    as_json: AsJson = False,
) -> None:
    """Print a new access key, as AWS's tools read it from the environment."""
    with KeysClient() as client:
        key = client.create_key(user, name)
    if as_json:
        print_json(key)
    else:
        typer.echo(f"AWS_ACCESS_KEY_ID={key.access_key_id}")
        typer.echo(f"AWS_SECRET_ACCESS_KEY={key.secret_access_key}")
        say("The secret is not shown again. Set AWS_ENDPOINT_URL_BATCH to this server's address.")


@app.command()
def revoke(key: Annotated[str, Argument(metavar="ID")]) -> None:
    """Revoke an access key, by the id that `keys list` shows."""
    with KeysClient() as client:
        revoked = client.revoke_key(key)
    say(f"Access key {revoked.id} of {revoked.user} is revoked.")
