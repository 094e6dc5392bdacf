"""The work that one catalog's templates may do. It is counted, not timed, so every machine gives the same answer."""

STEP = 32  # an operation, or an item of a list, costs as much as this many characters
MOST_STEPS = 500_000


class Refused(Exception):
    """A template may not go on. The message is fit to show."""


class Budget:
    def __init__(self) -> None:
        self._left = MOST_STEPS * STEP

    @property
    def is_spent(self) -> bool:
        return self._left < 0

    def spend(self, characters: int) -> None:
        if characters > 0:
            self._left -= characters
        if self._left < 0:
            raise Refused("the templates do too much work for one host; shorten this loop, or make this value smaller")
