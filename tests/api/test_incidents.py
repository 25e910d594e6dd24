from tests.api.helpers import incidents, refused
from tests.support.events import AIRFLOW_URL, event
from tests.support.pagerduty import ROUTING_KEY
from tests.support.waiting import wait_until

REFUSED = "OperationalError: connection to dwh.example.com refused"


def test_an_acknowledged_incident_stays_open_until_it_is_resolved_and_shows_who_did_what(serve, pagerduty):
    service = serve()
    service.send(event("failure", error="KeyError: price"))
    (incident,) = incidents(service, 1)
    assert (incident["kind"], incident["state"], incident["dags"]) == ("failure", "open", ["orders"])
    assert incident["title"] == "orders.load failed on try 1: KeyError: price"
    (page,) = pagerduty.wait_for(lambda: pagerduty.pages)
    path = f"/v1/incidents/{incident['id']}"
    wait_until(lambda: "oncall was paged" in service.http.get(path).text, "the page to be confirmed")

    assert service.http.post(f"{path}/ack", json={"author": "first responder"}).json()["state"] == "acknowledged"
    assert incidents(service, 1)[0]["state"] == "acknowledged"
    assert service.http.post(f"{path}/resolve").json()["state"] == "resolved"
    assert service.http.post(f"{path}/resolve").json()["state"] == "resolved"

    assert incidents(service, 0) == []
    assert incidents(service, 1, state="resolved")[0]["id"] == incident["id"]
    pagerduty.wait_for(lambda: page.state == "resolved")
    detail = service.http.get(path).json()
    acts = [(each["text"], each["author"]) for each in detail["timeline"] if each["author"]]
    assert acts == [("Acknowledged through api", "first responder"), ("Resolved through api", "admin")]
    assert detail["problems"][0]["log_url"].startswith(f"{AIRFLOW_URL}/dags/orders/runs/")
    assert [each["took"] for each in detail["explanation"]["routes"]] == [False, True]


def test_acting_on_one_notification_leaves_another_teams_alone(serve, pagerduty):
    service = serve(
        receivers={"finance": pagerduty.section(ROUTING_KEY[::-1])},
        owners={"finance": {"pager": "finance"}},
        routes=[{"to": "owner.pager"}],
    )
    service.send(*(event("failure", f"mart_{n}", error=REFUSED) for n in range(3)))
    service.send(event("failure", "ledger", error=REFUSED, owners=["finance"]))
    (storm,) = incidents(service, 1, dag="ledger")
    path = f"/v1/incidents/{storm['id']}"
    ids = {each["receiver"]: each["id"] for each in service.http.get(path).json()["notifications"]}

    assert service.http.post(f"{path}/resolve", json={"notification": ids["finance"]}).json()["state"] == "open"

    states = {each["receiver"]: each["state"] for each in service.http.get(path).json()["notifications"]}
    assert states == {"oncall": "open", "finance": "resolved"}
    assert "has no notification 'other-1'" in refused(
        service.http.post(f"{path}/ack", json={"notification": "other-1"}), 404
    )


def test_the_list_puts_the_worst_first_and_can_be_searched_filtered_and_paged(serve):
    service = serve(routes=[{"match": {"dag": "ledger"}, "to": "alerts", "severity": "critical"}, {"to": "alerts"}])
    service.send(
        event("failure", "ledger", owners=["Finance, audit"]),
        event("failure", "older", error="KeyError: Price"),
        event("deadline", "newer", None),
        event("failure", "handled"),
    )
    service.http.post(f"/v1/incidents/{incidents(service, 1, dag='handled')[0]['id']}/ack")

    def dags(**query):
        return [each["dags"][0] for each in service.http.get("/v1/incidents", params=query).json()["incidents"]]

    assert dags() == ["ledger", "newer", "older", "handled"]
    assert dags(search="keyerror: price") == dags(search="OLDER.load") == ["older"]
    assert dags(owner="finance") == dags(severity="critical") == ["ledger"]
    assert dags(kind="deadline") == ["newer"]
    assert dags(state="acknowledged") == ["handled"]
    assert dags(airflow="dev") == []

    first = service.http.get("/v1/incidents", params={"limit": 2}).json()
    assert first["total"] == 4
    service.http.post(f"/v1/incidents/{first['incidents'][0]['id']}/resolve")
    assert dags(state="open", cursor=first["next"]) == ["older", "handled"]


def test_an_incidents_problems_are_paged_with_the_failing_ones_first(serve):
    service = serve()
    service.send(*(event("failure", map_index=n) for n in range(5)), event("success", map_index=0, try_number=2))
    path = f"/v1/incidents/{incidents(service, 1)[0]['id']}"
    wait_until(lambda: service.http.get(path).json()["failing"] == 4, "the success")

    first = service.http.get(path, params={"limit": 3}).json()
    second = service.http.get(path, params={"limit": 3, "cursor": first["next"]}).json()

    assert [each["map_index"] for each in first["problems"] + second["problems"]] == [1, 2, 3, 4, 0]
    assert (second["problems"][-1]["status"], second["next"]) == ("succeeded on try 2", None)


def test_an_overflow_page_is_listed_and_shown_with_what_it_covers(serve):
    service = serve(grouping={"max_pages": 1})
    service.send(*(event("failure", name) for name in ("a", "b", "c")))
    (overflow,) = incidents(service, 1, kind="overflow")

    detail = service.http.get(f"/v1/incidents/{overflow['id']}").json()

    assert detail["dags"] == [each["dag_id"] for each in detail["problems"]] == ["b", "c"]
    assert detail["explanation"]["notifications"][0]["delivery"] == "overflow"
