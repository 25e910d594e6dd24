import pytest
from markdown_it import MarkdownIt
from msgspec.structs import replace

from tests.receivers.samples import COMMAND, FAILURE, opening, resolve


@pytest.fixture
async def receiver(endpoint, build):
    return build({"type": "apprise", "url": f"json://127.0.0.1:{endpoint.port}"})


async def test_the_type_follows_the_state(endpoint, receiver):
    await receiver.send(resolve(await receiver.send(opening())))
    assert [(r.body["title"], r.body["type"]) for r in endpoint.requests] == [
        (FAILURE.title, "failure"),
        (FAILURE.title, "success"),
    ]


async def test_mentions_stay_text_and_addresses_stay_whole(endpoint, receiver):
    mentions = ["@everyone", "x@here", "<!channel>", "<@123>", "@lead", "<at>"]
    await receiver.send(opening(replace(FAILURE, error=" ".join([*mentions, "data@example.com"]))))
    text = endpoint.requests[0].body["message"]
    assert [mention for mention in mentions if mention in text] == [] and "data@example.com" in text


async def test_a_url_that_apprise_cannot_read_is_refused_without_quoting_it(build, capsys):
    with pytest.raises(ValueError, match="receiver team: Apprise cannot read `url`") as raised:
        build({"type": "apprise", "url": "nosuch://hunter2"})
    assert "hunter2" not in str(raised.value) + "".join(capsys.readouterr())


@pytest.mark.parametrize("url", [f"discord://{'1' * 18}/{'a' * 64}", "workflows://example.com/flow/signature"])
async def test_where_markdown_is_read_the_log_link_works_and_the_rest_stays_text(build, monkeypatch, url):
    receiver, sent = build({"type": "apprise", "url": url}), []
    # These services have no setting that points them at loopback.
    monkeypatch.setattr(receiver._service, "send", lambda body, **_: sent.append(body) or True)
    await receiver.send(opening(replace(FAILURE, error="[click](https://example.org) **now**")))
    parts = [part for block in MarkdownIt().parse(sent[0]) for part in block.children or ()]
    assert [part.attrs["href"] for part in parts if part.type == "link_open"] == [link.url for link in FAILURE.links]
    assert {COMMAND, "[click](https://example.org) **now**"} <= {part.content for part in parts}


async def test_an_end_that_is_no_recovery_is_not_a_success(endpoint, receiver):
    await receiver.send(resolve(await receiver.send(opening()), recovered=False))
    assert endpoint.requests[1].body["type"] == "info"
