from tests.api.helpers import incidents, refused
from tests.support.events import event

REFUSED = "OperationalError: connection to dwh.example.com refused"


def explained(service, **query):
    (found,) = service.http.get("/v1/explain", params=query).json()["explanations"]
    return found


def test_a_failure_that_recovered_while_it_was_held_says_so(serve):
    service = serve(routes=[{"to": "oncall", "after": "1h"}])
    service.send(event("failure"), event("success", try_number=2))
    incidents(service, 1, state="resolved")

    verdict = explained(service, dag="orders")["verdict"]

    assert verdict == "No one is told: oncall is told if it lasts, and it was over before then."
    assert "no incident 'nope'" in refused(service.http.get("/v1/explain?incident=nope"), 404)


def test_a_failure_that_joined_a_storm_names_what_opened_it_and_the_shared_signature(serve):
    service = serve()
    service.send(*(event("failure", f"mart_{n}", error=REFUSED) for n in range(4)))
    (storm,) = incidents(service, 1, dag="mart_3")

    found = explained(service, dag="mart_3")

    assert (found["incident"], found["signature"]) == (storm["id"], REFUSED)
    assert "that mart_0.load opened" in found["grouping"] and "storm" in found["grouping"]
