import asyncio
import os
import signal
import stat

from redis import Redis, RedisError
from structlog.testing import capture_logs

from stallhorn.store.embedded import embedded_redis
from stallhorn.store.errors import StoreUnavailableError
from tests.support.events import event, rules_with
from tests.support.service import Stallhorn
from tests.support.waiting import wait_until


def test_a_redis_that_dies_is_started_again_with_all_that_it_held(serve, pagerduty):
    service = serve()
    service.send(event("failure"))
    service.settle()
    os.kill(service.store.call("INFO")["process_id"], signal.SIGKILL)
    service.send_until_accepted(event("success", try_number=2))
    wait_until(service.store.settled_state, "the resolve", ignoring=StoreUnavailableError)
    assert [page.actions for page in pagerduty.pages] == [["trigger", "resolve"]]
    assert "the embedded Redis stopped" in service.output


def test_with_no_redis_installed_it_gives_the_install_command(tmp_path, slack, pagerduty):
    said = Stallhorn(tmp_path, rules_with(slack, pagerduty), env={"PATH": tmp_path}).refusal_to_start()
    assert "apt-get install redis-server" in said


def test_a_second_service_on_one_data_folder_is_refused_and_the_first_goes_on(serve, pagerduty):
    service = serve()
    assert "another Stallhorn" in service.refusal_to_start()
    service.send(event("failure"))
    pagerduty.wait_for(lambda: pagerduty.pages)


def test_tokens_are_made_once_and_kept_private_in_a_data_folder_of_any_length(serve, tmp_path, pagerduty):
    data = tmp_path / ("a long name é " * 12).strip() / "data"
    service = serve(env={"STALLHORN_DATA_DIR": data, "STALLHORN_INGEST_TOKEN": None, "STALLHORN_ADMIN_TOKEN": None})
    ingest, admin = ((data / f"{role}-token").read_text().strip() for role in ("ingest", "admin"))
    service.stop()
    assert service.start().post(event("failure"), token=ingest).status_code == 202
    pagerduty.wait_for(lambda: pagerduty.pages)
    assert ingest != admin
    assert "ingest-token" in service.output and ingest not in service.output
    assert [stat.S_IMODE(each.stat().st_mode) for each in (data, data / "admin-token")] == [0o700, 0o600]


async def test_a_restart_that_fails_is_tried_again(tmp_path):
    async with embedded_redis(tmp_path):
        output = tmp_path / "redis" / "redis.log"
        # A folder in its place can be neither read nor written.
        output.unlink()
        output.mkdir()
        with capture_logs() as logged, Redis(unix_socket_path=str(output.with_name("redis.sock"))) as client:
            os.kill(client.info()["process_id"], signal.SIGKILL)
            await asyncio.to_thread(wait_until, lambda: "could not be started" in str(logged), "a failed start")
            output.rmdir()
            assert await asyncio.to_thread(wait_until, client.ping, "Redis", ignoring=RedisError)
