import base64

import pytest
from msgspec.structs import replace
from standardwebhooks import Webhook

from stallhorn.receivers.base import DeliveryError
from tests.receivers.samples import COMMAND, FAILURE, opening, resolve, update
from tests.support.stand_in import StandIn

SECRET = "whsec_" + base64.b64encode(b"k" * 32).decode()


def section(endpoint, **more):
    return {"type": "webhook", "url": endpoint.url, "secret": SECRET, **more}


async def test_the_reference_library_accepts_the_signature(build):
    with StandIn(tls=True) as endpoint:
        await build(section(endpoint, ca_file=endpoint.ca_file)).send(opening())
    (request,) = endpoint.requests
    data = Webhook(SECRET).verify(request.raw, request.headers)["data"]
    assert (data["key"], data["commands"], data["facts"]["Try"]) == ("n1", [COMMAND], "3 of 3")


async def test_a_retry_keeps_its_id_and_a_change_gets_a_new_one(endpoint, build):
    receiver = build(section(endpoint))
    await receiver.send(opening())
    await receiver.send(resolve(await receiver.send(opening())))
    first, retry, later = (request.headers["webhook-id"] for request in endpoint.requests)
    assert first == retry != later


async def test_a_redirect_is_not_followed(endpoint, build):
    endpoint.fail_next("307")
    with pytest.raises(DeliveryError, match="redirects are not followed"):
        await build(section(endpoint)).send(opening())


async def told(endpoint, receiver, *changes, first=FAILURE):
    receipt = await receiver.send(opening(first))
    for change in changes:
        receipt = await receiver.send(update(receipt, **change))
    await receiver.send(resolve(receipt))
    return [request.body["type"].removeprefix("incident.") for request in endpoint.requests]


async def test_follow_ups_are_bounded_and_the_resolve_is_not_among_them(endpoint, build):
    sent = await told(endpoint, build(section(endpoint, follow_ups=2)), *[{"nudge": "Failed again"}] * 20)
    assert sent == ["opened", "updated", "updated", "resolved"]


async def test_growth_is_told_at_each_fivefold(endpoint, build):
    await told(endpoint, build(section(endpoint)), *({"problem_count": n, "alarm": True} for n in range(2, 200)))
    assert [request.body["data"]["problem_count"] for request in endpoint.requests[:-1]] == [1, 5, 25, 125]


async def test_an_acknowledgement_is_told_once(endpoint, build):
    sent = await told(endpoint, build(section(endpoint)), *[{"state": "acknowledged"}] * 3)
    assert sent == ["opened", "updated", "resolved"]


async def test_an_incident_that_was_over_before_it_was_told_is_told_once(endpoint, build):
    assert await told(endpoint, build(section(endpoint)), first=replace(FAILURE, state="resolved")) == ["resolved"]
