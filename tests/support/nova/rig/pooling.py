"""oslo.db opens a SQLite file anew for each transaction, which took a sixth of the rig's time."""

from sqlalchemy import pool


class _UnboundedPool(pool.QueuePool):
    def __init__(self, creator, **options):
        super().__init__(creator, **options | {"max_overflow": -1})


def keep_connections():
    """As oslo.db does for any other database. Call it before the first engine is made."""
    pool.NullPool = _UnboundedPool
