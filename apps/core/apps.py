from django.apps import AppConfig
from django.db.backends.signals import connection_created

from apps.core import connections


class CoreConfig(AppConfig):
    name = "apps.core"

    def ready(self) -> None:
        connection_created.connect(connections.set_up)
