"""What a log line belongs to. Threads that are handed work with its context carry these along."""

from contextvars import ContextVar

request_id: ContextVar[str] = ContextVar("request_id", default="")
job: ContextVar[str] = ContextVar("job", default="")
