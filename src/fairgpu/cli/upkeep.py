"""`backup` and `restore`, which work on a server's own files and need no token."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument

from fairgpu.cli.output import say
from fairgpu.cli.serving import Data, Database
from fairgpu.model.places import default_data_folder
from fairgpu.model.units import plural, to_datetime

app = typer.Typer()


@app.command()
def backup(
    file: Annotated[Path, Argument(help="A new file. It will hold secrets.")],
    data: Data = None,
    database: Database = None,
) -> None:
    """Copy the database, as it is at one instant, into a file. The server may be running."""
    from fairgpu.service.hosting import backups

    rows = backups.back_up(file, data or default_data_folder(), database)
    say(f"Wrote and checked {file}: {plural(rows, 'row')}. Logs and checkpoints are not in it.")


@app.command()
def restore(
    file: Annotated[Path, Argument(help="What `fairgpu backup` wrote.")],
    data: Data = None,
    database: Database = None,
) -> None:
    """Fill an empty database, SQLite or PostgreSQL, from a backup of either."""
    from fairgpu.service.hosting import backups

    done = backups.restore(file, data or default_data_folder(), database)
    made = f"{to_datetime(done.made_at):%Y-%m-%d %H:%M} UTC"
    say(f"Restored {plural(done.rows, 'row')}, as of {made}. New jobs count from {done.next_job}.")
    if done.live_jobs:
        jobs = plural(done.live_jobs, "job")
        say(f"{jobs} had not ended then. Any that has ended since may run again.")
    say("Tokens, keys and users that were revoked since work again: revoke them anew.")
