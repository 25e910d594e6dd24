from stallhorn.web.api import ENDPOINTS
from tests.api.helpers import refused
from tests.support.service import INGEST_TOKEN
from tests.support.waiting import wait_until


def test_only_the_admin_token_opens_any_endpoint(serve):
    service = serve(airflows={"prod": {"url": "https://airflow.example.com", "version": 3, "token": "token-of-prod"}})
    for endpoint in ENDPOINTS:
        for header, status in (
            ("", 401),
            ("Bearer x", 401),
            (f"Bearer {INGEST_TOKEN}", 403),
            ("Bearer token-of-prod", 403),
        ):
            response = service.http.request(
                endpoint.method, endpoint.path.format(id="x"), headers={"Authorization": header}
            )
            assert "admin token" in refused(response, status)


def test_a_bad_request_is_answered_in_json_with_its_cause(serve):
    http = serve().http
    assert "`state`" in refused(http.get("/v1/incidents?state=opened"), 400)
    assert "`stat`" in refused(http.get("/v1/incidents?stat=open"), 400)
    assert "repeated" in refused(http.get("/v1/incidents?dag=a&dag=b"), 400)
    assert "`limit`" in refused(http.get("/v1/incidents?limit=0"), 400)
    for path in ("incidents", "silences", "unrepaired", "undelivered", "history"):
        for cursor in ("%ff", "x", "bnVsbA", "W1tb" * 400):
            assert "cursor" in refused(http.get(f"/v1/{path}?cursor={cursor}"), 400)
    assert "no incident" in refused(http.post("/v1/incidents/%ff%00/ack"), 404)
    assert "no such path" in refused(http.get("/v1/incident"), 404)
    assert "takes POST" in refused(http.get("/v1/incidents/x/ack"), 405)
    assert "takes POST" in refused(http.get("/v1/events"), 405)
    assert "`match`" in refused(http.post("/v1/silences"), 400)
    for body in (b"{", b"\xff", b"[]", b'{"match":{"a":' + b"[" * 100_000, b'{"author":"\\ud800"}'):
        assert refused(http.post("/v1/silences", content=body), 400).startswith("body: ")
    assert "MiB" in refused(http.post("/v1/silences", content=b" " * (5 << 20)), 413)


def test_while_redis_is_away_reads_and_actions_answer_503(serve, redis):
    service = serve(redis=redis.url)
    redis.kill()
    response = service.http.post("/v1/silences", json={"match": {"dag": "a"}, "duration": "1h"})
    assert "Redis" in refused(response, 503) and response.headers["Retry-After"]
    wait_until(lambda: service.http.get("/v1/incidents").status_code == 503, "reads to be refused")
