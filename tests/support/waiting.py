import time

PATIENCE = 45


def until(condition, what="", seconds=PATIENCE, pause=0.05):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what or condition.__code__}"
        time.sleep(pause)
    return value
