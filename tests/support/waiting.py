import time

PATIENCE = 120  # on a crowded machine, a first start takes most of a minute to migrate


def until(condition, what="", seconds=PATIENCE, pause=None):
    """Returns the condition's first true value. With no `pause`, it asks less often as the wait grows."""
    began = time.monotonic()
    while True:
        asked = time.monotonic()
        if value := condition():
            return value
        now = time.monotonic()
        assert now - began < seconds, f"gave up waiting for {what or condition.__code__}"
        # Asking takes processor time from the programs that are waited for, so a costly question rests longer.
        time.sleep(pause or min(0.02 + (now - began) / 8 + (now - asked), 1))
