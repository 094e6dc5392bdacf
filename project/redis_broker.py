"""Redis as Celery's broker. Like the folder, it holds at most one message for each job."""

from typing import Any

from kombu.transport import redis
from kombu.utils.json import dumps

from apps.core.queues import TURN_HEADER
from project.folder_broker import job_of

_TURN_SHARE = 0.8  # below 1, so that a beat's own next call is never too early
_REPLACE = """
if ARGV[2] ~= '0' and not redis.call('SET', KEYS[3], '', 'NX', 'PX', ARGV[2]) then return end
local earlier = redis.call('GETSET', KEYS[2], ARGV[1])
if earlier then redis.call('LREM', KEYS[1], 1, earlier) end
redis.call('LPUSH', KEYS[1], ARGV[1])
"""


class Channel(redis.Channel):
    do_restore = False  # on losing Redis, kombu would dump the messages in hand to a file

    def _put(self, queue: str, message: Any, **kwargs: Any) -> None:
        """Of several beats, the first to call a job has the turn. Or each would add its own load on the write lock."""
        job, turn_ms = job_of(message), int(1000 * _TURN_SHARE * message["headers"].get(TURN_HEADER, 0))
        with self.conn_or_acquire() as client:
            client.eval(_REPLACE, 3, queue, f"last-call:{job}", f"turn:{job}", dumps(message), turn_ms)


class Transport(redis.Transport):
    Channel = Channel
