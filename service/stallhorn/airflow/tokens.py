"""Bearer tokens that come from outside Airflow, as managed services need."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE

from stallhorn.airflow.errors import AirflowError

COMMAND_TIMEOUT_S = 30.0


def checked_token(raw: bytes, source: str) -> str:
    token = raw.decode("utf-8-sig", "replace").strip()
    if not (token and token.isascii() and token.isprintable()) or " " in token:
        raise AirflowError(f"{source} must give one token and nothing else")
    return token


async def token_from_file(path: str) -> str:
    try:
        return checked_token(await asyncio.to_thread(Path(path).read_bytes), "token_file")
    except OSError as error:
        raise AirflowError(f"cannot read token_file {path}: {error.strerror}") from None


async def token_from_command(command: Sequence[str]) -> str:
    """Neither its arguments nor its output are ever quoted, since either may hold a secret."""
    try:
        process = await asyncio.create_subprocess_exec(*command, stdin=DEVNULL, stdout=PIPE, stderr=DEVNULL)
    except OSError as error:
        raise AirflowError(
            f"cannot run token_command: {error.strerror}. It is a list: the program, then each argument"
        ) from None
    try:
        async with asyncio.timeout(COMMAND_TIMEOUT_S):
            output, _ = await process.communicate()
    except TimeoutError:
        raise AirflowError(f"token_command did not finish within {COMMAND_TIMEOUT_S:g} s") from None
    finally:
        if process.returncode is None:
            with suppress(ProcessLookupError):
                process.kill()
    if process.returncode:
        raise AirflowError(f"token_command exited with {process.returncode}: run it by hand to see why")
    return checked_token(output, "token_command")
