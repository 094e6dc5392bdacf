"""Redis as Celery's broker. Like the folder, it holds at most one message for each job."""

from typing import Any

from kombu.transport import redis
from kombu.utils.json import dumps

from project.broker import job_of

_REPLACE = """
local earlier = redis.call('GETSET', KEYS[2], ARGV[1])
if earlier then redis.call('LREM', KEYS[1], 1, earlier) end
redis.call('LPUSH', KEYS[1], ARGV[1])
"""


class Channel(redis.Channel):
    def _put(self, queue: str, message: Any, **kwargs: Any) -> None:
        with self.conn_or_acquire() as client:
            client.eval(_REPLACE, 2, queue, f"last-call:{job_of(message)}", dumps(message))


class Transport(redis.Transport):
    Channel = Channel
