"""Posts requests that were written beforehand, so that sending them costs next to nothing."""

import asyncio
import json
import multiprocessing
import re
import time

import uvloop

from benchmarks.contenders import HEADERS


def requests_for(contender, events, size):
    head = f"POST {contender.path} HTTP/1.1\r\nHost: 127.0.0.1\r\n"
    head += "".join(f"{name}: {value}\r\n" for name, value in HEADERS.items())
    bodies = (json.dumps(contender.body(events[at : at + size])) for at in range(0, len(events), size))
    return [f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode() for body in bodies]


async def _connection(port, numbered, gap_s, start, sent_at):
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    for number, request in numbered:
        if gap_s:
            await asyncio.sleep(start + number * gap_s - time.monotonic())
        sent_at[number] = time.monotonic()
        writer.write(request)
        head = await reader.readuntil(b"\r\n\r\n")
        length = re.search(rb"(?i)content-length: (\d+)", head)
        body = await reader.readexactly(int(length[1]) if length else 0)
        assert head[9:10] == b"2", head + body
    writer.close()


def post(port, requests, connections, gap_s=0.0):
    """One each `gap_s`, or as fast as they are answered. Returns when each was sent."""

    async def run():
        numbered, start, sent_at = enumerate(requests), time.monotonic(), [0.0] * len(requests)
        await asyncio.gather(*(_connection(port, numbered, gap_s, start, sent_at) for _ in range(connections)))
        return sent_at

    return uvloop.run(run())


def post_meanwhile(*arguments):
    """From a process of its own, so that it does not hold up the stand-ins' clocks."""
    process = multiprocessing.get_context("spawn").Process(target=post, args=arguments, daemon=True)
    process.start()
    return process
