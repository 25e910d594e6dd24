"""`stallhorn serve`"""

from typing import Annotated, Literal

import typer

from stallhorn.cli.options import (
    DEFAULT_DATA_DIR,
    DEFAULT_LISTEN,
    Config,
    DataDir,
    RedisPrefix,
    RedisUrl,
    secret_setting,
)


def register(app: typer.Typer) -> None:
    app.command()(serve)


def serve(
    config: Config,
    listen: Annotated[
        str, typer.Option(envvar="STALLHORN_LISTEN", metavar="HOST:PORT", help="Where to listen.")
    ] = DEFAULT_LISTEN,
    redis: RedisUrl = None,
    redis_prefix: RedisPrefix = "stallhorn",
    data_dir: DataDir = DEFAULT_DATA_DIR,
    log_level: Annotated[
        Literal["debug", "info", "warning", "error"], typer.Option(envvar="STALLHORN_LOG_LEVEL")
    ] = "info",
) -> None:
    """Run the service.

    Tokens come from STALLHORN_INGEST_TOKEN and STALLHORN_ADMIN_TOKEN, and are made for you with the embedded Redis.
    Those two, STALLHORN_REDIS and STALLHORN_REDIS_PASSWORD may each be a file, named by the variable with _FILE added.
    """
    from stallhorn.cli.serving import Settings, run
    from stallhorn.logs import configure_logs

    configure_logs(log_level)
    run(Settings(config, listen, redis or secret_setting("STALLHORN_REDIS"), redis_prefix, data_dir.expanduser()))
