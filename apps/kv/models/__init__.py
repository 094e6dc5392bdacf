from apps.kv.models.keys import KEYS_TOPIC, Key

__all__ = ["KEYS_TOPIC", "Key"]
