from tests.support.events import event


def test_successes_and_retries_are_refused_before_failures_and_all_is_taken_once_it_drains(serve, redis, pagerduty):
    # While the lease is another's, nothing is decided.
    redis.client.set("{stallhorn}:lease", "a stalled replica")
    service = serve(redis=redis.url, limits={"backlog": 10})
    service.send(*(event("success", f"fine_{number}") for number in range(8)))
    for kind in ("success", "retry"):
        refused = service.post(event(kind))
        assert (refused.status_code, refused.headers["Retry-After"]) == (503, "1")
        assert "only failures and deadlines" in refused.json()["error"]
    service.send(event("deadline", task=None))
    assert service.post(event("failure", "in_a_mixed_batch"), event("success")).status_code == 503
    assert "at its limit of 10" in service.post(event("failure", "too_late")).json()["error"]
    assert service.metric("stallhorn_backlog_events") == 10

    redis.client.delete("{stallhorn}:lease")
    service.send_until_accepted(event("success"))
    service.settle()
    assert [page.payload["component"] for page in pagerduty.pages] == ["in_a_mixed_batch"]
