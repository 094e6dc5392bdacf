"""A request's course through its attempts."""

from msgspec import Struct


class Failure(Struct, frozen=True):
    host: str
    started: float
    ended: float
    reason: str = ""
    blameless: bool = False  # the host had no room after all, or fell silent: that says nothing about its builds


class Job(Struct, frozen=True):
    tenant: str
    image: str  # must change when the image's content does
    published: bool  # by an operator; otherwise it is the tenant's own
    created: float
    failures: tuple[Failure, ...] = ()
    awaits_teardown: bool = False  # a failed attempt of its own still holds a claim
    link: str | None = None  # the network or bridge that it asks for
