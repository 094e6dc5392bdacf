from apps.kv.models.keys import KEYS_TOPIC, Key
from apps.kv.models.sessions import LockDelay, LostLock, Session

__all__ = ["KEYS_TOPIC", "Key", "LockDelay", "LostLock", "Session"]
