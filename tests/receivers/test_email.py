import html
import re

import pytest
from msgspec.structs import replace

from stallhorn.receivers.base import DeliveryError
from tests.receivers.samples import COMMAND, FAILURE, hostile, opening, resolve, update
from tests.support.smtp import SmtpServer


@pytest.mark.parametrize("tls", ["starttls", "implicit", "none"])
async def test_mail_goes_to_every_recipient(build, tls):
    with SmtpServer(tls) as smtp:
        await build(smtp.section(to=["a@example.com", "Team B <b@example.com>"])).send(opening())
    assert (smtp.envelopes[0].mail_from, smtp.envelopes[0].rcpt_tos) == (
        "alerts@example.com",
        ["a@example.com", "b@example.com"],
    )


async def test_follow_ups_join_the_first_mails_thread_though_the_title_changes(smtp, build):
    receiver = build(smtp.section())
    receipt = await receiver.send(update(await receiver.send(opening()), title="9 tasks failed", problem_count=9))
    await receiver.send(resolve(receipt))
    first, *later = smtp.mails
    assert [(mail["Subject"], mail["References"]) for mail in later] == [
        (f"Re: {FAILURE.title}", first["Message-ID"])
    ] * 2
    assert len({mail["Message-ID"] for mail in smtp.mails}) == 3


async def test_a_retry_keeps_its_message_id_unless_it_now_says_resolved(smtp, build):
    receiver = build(smtp.section())
    for delivery in (opening(), opening(version=2), opening(replace(FAILURE, state="resolved"), version=3)):
        await receiver.send(delivery)
    first, retry, resolved = (mail["Message-ID"] for mail in smtp.mails)
    assert first == retry != resolved


async def test_hostile_text_adds_no_header_and_no_markup(smtp, build):
    receiver = build(smtp.section())
    await receiver.send(opening(hostile(0), person="a@example.com\r\nBcc: thief@example.com"))
    await receiver.send(opening(replace(FAILURE, title="=?utf-8?q?x=0D=0ABcc:_thief@example.com?=")))
    assert [mail["Bcc"] for mail in smtp.mails] == [None, None]
    assert [envelope.rcpt_tos for envelope in smtp.envelopes] == [["data@example.com"]] * 2
    page = smtp.mails[0].get_body("html").get_content()
    assert "<script" not in page and "&lt;script" in page
    assert html.unescape(re.findall(r"<pre[^>]*>([^<]*)</pre>", page)[-1]) == COMMAND


async def test_a_person_is_written_to_in_place_of_the_list(smtp, build):
    await build(smtp.section()).send(opening(person="owner@example.com"))
    assert smtp.envelopes[0].rcpt_tos == ["owner@example.com"]


async def test_nothing_is_sent_in_the_clear_when_the_server_offers_no_starttls(build):
    with SmtpServer("none") as smtp, pytest.raises(DeliveryError, match="STARTTLS"):
        await build(smtp.section(tls=None)).send(opening())
    assert smtp.mails == []


async def test_an_unknown_authority_is_refused(smtp, build):
    with pytest.raises(DeliveryError, match="not trusted"):
        await build(smtp.section(ca_file=None)).send(opening())


async def test_a_diagnosis_finds_a_wrong_password(smtp, build):
    with pytest.raises(DeliveryError, match="refused the username and password") as raised:
        await build(smtp.section(password="wrong")).diagnose()
    assert raised.value.permanent


async def test_one_dead_address_does_not_stop_the_others(smtp, build):
    smtp.refused["gone@example.com"] = "550 no such user"
    await build(smtp.section(to=["gone@example.com", "data@example.com"])).send(opening())
    assert smtp.envelopes[0].rcpt_tos == ["data@example.com"]
    with pytest.raises(DeliveryError, match="550 no such user") as raised:
        await build(smtp.section(to="gone@example.com")).send(opening())
    assert raised.value.permanent


async def test_an_address_that_is_put_off_is_tried_again(smtp, build):
    smtp.refused["later@example.com"] = "450 greylisted"
    with pytest.raises(DeliveryError, match=r"later@example\.com") as raised:
        await build(smtp.section(to=["later@example.com", "data@example.com"])).send(opening())
    assert not raised.value.permanent
