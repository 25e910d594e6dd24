"""Pages that keep up with the service, and the ways by which people come to them."""

import signal

import httpx
from aiohttp import web
from playwright.sync_api import expect

from tests.api.helpers import incidents
from tests.pages.helpers import ask_for_updates, press, sign_in
from tests.support.events import event
from tests.support.stand_in import StandIn


def test_updates_keep_what_is_typed_focused_and_open(phone, serve):
    service = serve()
    sign_in(phone, service.url)
    phone.keyboard.press("/")
    phone.keyboard.type("half a wor")
    service.send(event("failure"))
    expect(phone.locator(".title")).to_have_count(1)
    expect(phone).to_have_title("(1) Incidents · Stallhorn")
    expect(phone.get_by_label("Search")).to_be_focused()
    expect(phone.get_by_label("Search")).to_have_value("half a wor")

    phone.locator(".title").focus()
    service.send(event("failure", "newer"))
    incidents(service, 2)
    ask_for_updates(phone)
    expect(phone.locator(".title")).to_contain_text(["newer", "orders"])
    expect(phone.locator(":focus")).to_contain_text("orders")

    with phone.expect_navigation():
        phone.keyboard.press("Enter")
    phone.locator("#silence summary").click()
    phone.get_by_role("button", name="4 hours", exact=True).focus()
    service.http.post(f"/v1/incidents/{phone.url.rpartition('/')[2]}/ack", json={"author": "a colleague"})
    ask_for_updates(phone)
    expect(phone.locator("#timeline")).to_contain_text("by a colleague")
    expect(phone.get_by_role("button", name="Acknowledge")).to_have_count(0)
    expect(phone.get_by_role("button", name="4 hours", exact=True)).to_be_focused()
    phone.keyboard.press("Escape")
    expect(phone.locator("#silence .panel")).to_be_hidden()

    press(phone, "Silences", "link")
    phone.get_by_label("Comment").fill("half a comm")
    service.http.post("/v1/silences", json={"match": {"dag": "x"}, "duration": "1h", "comment": "from elsewhere"})
    ask_for_updates(phone)
    expect(phone.locator("#found")).to_contain_text("from elsewhere")
    expect(phone.get_by_label("Comment")).to_have_value("half a comm")


def test_an_open_page_lets_the_service_stop_and_says_that_it_is_out_of_date(phone, serve):
    service = serve()
    sign_in(phone, service.url)
    phone.tolerated += ["net::ERR_", "status of 401", "status of 503"]
    assert service.stop(signal.SIGTERM) == 0
    ask_for_updates(phone)
    expect(phone.get_by_text("Stallhorn is not answering")).to_be_visible()

    service.env["STALLHORN_ADMIN_TOKEN"] = "another-token"
    service.start()
    ask_for_updates(phone)
    expect(phone.get_by_text("You are signed out")).to_be_visible()
    expect(phone.get_by_text("Stallhorn is not answering")).to_be_hidden()


class PrefixProxy(StandIn):
    """Takes /alerts off the path, and serves elsewhere a page that links to `link`."""

    upstream = link = ""

    async def _handle(self, incoming):
        if not incoming.raw_path.startswith("/alerts/"):
            form = f'<form method="post" action="{self.link}/resolve"><button>Forge</button></form>'
            html = f'<link rel="icon" href="data:,"><a href="{self.link}">Whole incident</a>{form}'
            return web.Response(text=html, content_type="text/html")
        headers = {name: value for name, value in incoming.headers.items() if name.lower() != "host"}
        async with httpx.AsyncClient(trust_env=False, verify=False) as client:
            address = self.upstream + incoming.raw_path.removeprefix("/alerts")
            answer = await client.request(incoming.method, address, headers=headers, content=await incoming.read())
        return web.Response(status=answer.status_code, body=answer.content, headers=answer.headers.multi_items())


def test_under_a_path_prefix_a_link_from_another_site_opens_the_page_and_its_form_does_nothing(phone, serve):
    with PrefixProxy() as proxy:
        service = serve(public_url=f"{proxy.url}/alerts")
        service.send(event("failure"))
        (incident,) = incidents(service, 1)
        proxy.upstream, proxy.link = service.url, f"{proxy.url}/alerts/incidents/{incident['id']}"
        sign_in(phone, proxy.link)
        assert phone.url == proxy.link
        assert {each["name"]: each["path"] for each in phone.context.cookies()}["stallhorn_session"] == "/alerts"

        another_site = proxy.url.replace("127.0.0.1", "localhost")
        phone.goto(another_site)
        press(phone, "Forge")
        phone.goto(another_site)
        press(phone, "Whole incident", "link")
        press(phone, "Acknowledge")
        assert phone.url == proxy.link
        incidents(service, 1, state="acknowledged")
        press(phone, "Incidents", "link")
        assert phone.url == f"{proxy.url}/alerts/"
