import time


def wait_until(condition, what, timeout=30, ignoring=()):
    """Returns `condition()` once it is true."""
    deadline, last = time.monotonic() + timeout, None
    while time.monotonic() < deadline:
        try:
            if last := condition():
                return last
        except ignoring as error:
            last = error
        time.sleep(0.02)
    raise AssertionError(f"waited {timeout} s for {what}; last: {last!r}")
