import os

from django.core.wsgi import get_wsgi_application

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "project.settings")
_django = get_wsgi_application()

from apps.monitoring.tracing import Traced  # noqa: E402
from project.gateway.app import Gateway  # noqa: E402 (it imports models, so Django must be set up first)

application = Traced(Gateway(_django))
