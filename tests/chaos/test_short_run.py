from tests.chaos.history import broken_promises
from tests.chaos.run import run


def test_no_promise_is_broken_in_a_short_run(tmp_path):
    history, _ = run(tmp_path, seed=1, event_count=4000)
    assert {"kill", "freeze", "kill the primary", "cut connections"} <= {each.kind for each in history.faults}
    assert len(history.accepted) == 4000
    assert broken_promises(history) == []
