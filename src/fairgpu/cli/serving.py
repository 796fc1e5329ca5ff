"""`serve` and `demo`. Their parts load only when they run, so that other commands start fast."""

import os
import signal
import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from fairgpu.model.errors import InvalidError
from fairgpu.model.log_options import FORMAT_VARIABLE, LEVEL_VARIABLE, LogFormat, LogLevel
from fairgpu.model.places import DEFAULT_PORT, default_data_folder

app = typer.Typer()

PolicyFile = Annotated[Path | None, Option(help="The first policy. Later ones need `apply`.")]
SettingsFile = Annotated[
    Path | None, Option(envvar="FAIRGPU_SETTINGS", help="Sources of evidence, channels and bills.")
]
Data = Annotated[Path | None, Option(help="For the database, logs and checkpoints.")]
Gpus = Annotated[int | None, Option(min=1, max=1024, help="With no policy: declare this many.")]
Pem = Annotated[Path | None, Option(help="A PEM file.")]
Database = Annotated[
    str | None, Option(envvar="FAIRGPU_DATABASE_URL", help="A PostgreSQL URL, in place of SQLite.")
]


@app.command()
def serve(
    policy: PolicyFile = None,
    settings: SettingsFile = None,
    data: Data = None,
    gpus: Gpus = None,
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 takes a free one.")] = DEFAULT_PORT,
    tls_cert: Pem = None,
    tls_key: Pem = None,
    database: Database = None,
    advertise_url: Annotated[
        str | None,
        Option(envvar="FAIRGPU_ADVERTISE_URL", help="Where other replicas reach this one."),
    ] = None,
    claim_local_pools: Annotated[
        bool,
        Option(
            "--claim-local-pools", help="Move local pools here, giving up another folder's runs."
        ),
    ] = False,
    public_metrics: Annotated[
        bool,
        Option(
            "--public-metrics", envvar="FAIRGPU_PUBLIC_METRICS", help="/metrics needs no token."
        ),
    ] = False,
    log_format: Annotated[
        LogFormat | None,
        Option(envvar=FORMAT_VARIABLE, case_sensitive=False, help="Default: text on a terminal."),
    ] = None,
    log_level: Annotated[
        LogLevel, Option(envvar=LEVEL_VARIABLE, case_sensitive=False, help="The least to log.")
    ] = LogLevel.INFO,
) -> None:
    """Run the server. Jobs go on when it stops, and it adopts them when it starts again."""
    from fairgpu.api import server
    from fairgpu.formats.server_log import start_logging

    start_logging(log_format, log_level)
    options = server.Options(
        data=data or default_data_folder(),
        policy=policy,
        settings=settings,
        gpus=gpus,
        host=host,
        port=port,
        tls_cert=tls_cert,
        tls_key=tls_key,
        database=database,
        advertise_url=advertise_url,
        claim_local_pools=claim_local_pools,
        public_metrics=public_metrics,
        admin_token=os.getenv("FAIRGPU_ADMIN_TOKEN", "").strip() or None,
    )
    server.serve(options)


@app.command()
def demo(
    live: Annotated[bool, Option(help="Begin with the live part.")] = True,
    serve: Annotated[
        bool | None,
        Option(
            "--serve/--no-serve",
            show_default=False,
            help="Serve the console until Ctrl-C, or end after the live part. With neither, if the "
            "output is no terminal, it ends once it has had no request for 30 seconds.",
        ),
    ] = None,
) -> None:
    """Watch real processes share 8 declared GPUs for a minute, then tour a lab's console."""
    from fairgpu.cli.demo.show import run_demo
    from fairgpu.cli.demo.tour import serve_lab

    if not live and serve is False:
        raise InvalidError("--no-live and --no-serve leave nothing to show; keep one")
    for number in (signal.SIGTERM, signal.SIGHUP):
        # Its servers are in sessions of their own, so it must be the one to stop them.
        signal.signal(number, signal.default_int_handler)
    if live:
        run_demo()
    if serve is not False:
        serve_lab(until_interrupted=serve or sys.stdout.isatty())
