import sys


def say_waiting() -> None:
    print("Waiting for the run that is under way.", file=sys.stderr)
