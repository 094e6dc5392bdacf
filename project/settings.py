"""Settings come from TRIMTAB_ variables, which docs/server.md lists."""

import os
import socket
from pathlib import Path
from urllib.parse import urlsplit

from django.core.exceptions import ImproperlyConfigured

from project import environment, logs
from project.data_folder import KEY_FILE, data_folder, read_key
from trimtab_agent.shared.datacenter import DEFAULT_DATACENTER

# Or numpy would start a thread for each core in every process, for linear algebra that the scheduler never does.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

DATA_DIR = data_folder()
# A wheel carries templates, static files and docs inside this package; a checkout has them beside it.
_PACKAGE = Path(__file__).resolve().parent
_ASSETS = _PACKAGE.parent if (_PACKAGE.parent / "manage.py").exists() else _PACKAGE

PUBLIC_URL = environment.url("TRIMTAB_PUBLIC_URL", ("http", "https"), "https://trimtab.example.org").rstrip("/")
PUBLIC_URL = PUBLIC_URL or "http://127.0.0.1:8000"
HEARTBEAT_SECONDS = environment.seconds("TRIMTAB_HEARTBEAT", 10, least=0.5)
DATACENTER = environment.datacenter("TRIMTAB_DATACENTER", DEFAULT_DATACENTER)
ALERT_GRACE = environment.seconds("TRIMTAB_ALERT_GRACE", 60)
ALERT_TO = environment.addresses("TRIMTAB_ALERT_TO")
MAX_IMAGE_BYTES = environment.gibibytes("TRIMTAB_MAX_IMAGE_GB", 100)
UPLOAD_STALL_SECONDS = environment.seconds("TRIMTAB_UPLOAD_STALL", 60, least=1)
PUPPET_RUN_SECONDS = environment.seconds("TRIMTAB_PUPPET_INTERVAL", 1800, least=1)
PUPPET_KEEPS_DIFFS = {"on": True, "off": False}.get(environment.text("TRIMTAB_PUPPET_DIFFS", "on").lower())
if PUPPET_KEEPS_DIFFS is None:
    raise ImproperlyConfigured("TRIMTAB_PUPPET_DIFFS must be on or off.")
BROKER_URL = environment.url("TRIMTAB_BROKER_URL", ("redis", "rediss"), "redis://localhost:6379/0")
KEEP_DAYS = environment.days("TRIMTAB_KEEP_DAYS", 30)
KEEP_RUN_DAYS = environment.days("TRIMTAB_KEEP_RUN_DAYS", KEEP_DAYS)
KEEP_AUDIT_DAYS = environment.days("TRIMTAB_KEEP_AUDIT_DAYS", 365)
DEADMAN_URL = environment.url("TRIMTAB_DEADMAN_URL", ("http", "https"), "https://monitor.example.org/ping/KEY")
TLS_CA = Path(environment.text("TRIMTAB_TLS_CA")) if environment.text("TRIMTAB_TLS_CA") else None

_email = environment.email()
EMAIL_HOST = _email["EMAIL_HOST"]
EMAIL_PORT = _email["EMAIL_PORT"]
EMAIL_HOST_USER = _email["EMAIL_HOST_USER"]
EMAIL_HOST_PASSWORD = _email["EMAIL_HOST_PASSWORD"]
EMAIL_USE_TLS = _email["EMAIL_USE_TLS"]
EMAIL_USE_SSL = _email["EMAIL_USE_SSL"]
EMAIL_TIMEOUT = 15
DEFAULT_FROM_EMAIL = environment.text("TRIMTAB_EMAIL_FROM", f"Trimtab <trimtab@{socket.gethostname()}>")

DEBUG = False
# Only the database can say whether one may be made, so project.commands.keys does that.
SECRET_KEY = environment.text("TRIMTAB_SECRET_KEY") or read_key(DATA_DIR / KEY_FILE)
DATABASES = {"default": environment.database(DATA_DIR)}
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
TIME_ZONE = "UTC"
USE_I18N = False

# No link is built from the Host header, so any name that reaches the server will do.
ALLOWED_HOSTS = ["*"]
CSRF_TRUSTED_ORIGINS = ["{0.scheme}://{0.netloc}".format(urlsplit(PUBLIC_URL))]
SESSION_COOKIE_NAME = "trimtab_session"
CSRF_COOKIE_NAME = "trimtab_csrf"
CSRF_COOKIE_HTTPONLY = True  # pages carry the token themselves
SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = urlsplit(PUBLIC_URL).scheme == "https"
# HSTS covers every port of a name, and localhost is shared with whatever else its user runs.
_HSTS_DAYS = environment.days("TRIMTAB_HSTS_DAYS", 30, least=0)
SECURE_HSTS_SECONDS = 0 if urlsplit(PUBLIC_URL).hostname == "localhost" else int(_HSTS_DAYS * 86400)
SILENCED_SYSTEM_CHECKS = [
    "security.W005",  # HSTS for subdomains: those names are not Trimtab's to decide for
    "security.W021",  # HSTS preloading: that is for the domain's owner, and needs the above
    "security.W008",  # redirect to HTTPS: a TLS port takes no plain request, and behind a proxy health checks are plain
]

PROXY_LOGIN_SECRET = environment.secret("TRIMTAB_PROXY_LOGIN_SECRET")
PROXY_LOGIN_ROLES = environment.group_roles("TRIMTAB_PROXY_LOGIN_ROLES")
PROXY_LOGIN_USER_HEADER = environment.header("TRIMTAB_PROXY_LOGIN_USER_HEADER", "X-Forwarded-User")
PROXY_LOGIN_GROUPS_HEADER = environment.header("TRIMTAB_PROXY_LOGIN_GROUPS_HEADER", "X-Forwarded-Groups")
if bool(PROXY_LOGIN_SECRET) != bool(PROXY_LOGIN_ROLES):
    raise ImproperlyConfigured("Set both TRIMTAB_PROXY_LOGIN_SECRET and TRIMTAB_PROXY_LOGIN_ROLES, or neither.")

INSTALLED_APPS = [
    "django.contrib.admin.apps.SimpleAdminConfig",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.messages",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
    "django_filters",
    "django_htmx",
    "rest_framework",
    "drf_spectacular",
    "drf_spectacular_sidecar",
    "apps.core",
    "apps.access",
    "apps.findings",
    "apps.alerts",
    "apps.agents",
    "apps.services",
    "apps.kv",
    "apps.environments",
    "apps.maintenance",
    "apps.hypervisors",
    "apps.consul",
    "apps.puppet",
    "apps.openstack",
    "apps.settings_file",
    "apps.consul_import",
    "apps.operations",
    "apps.monitoring",
    "apps.console",
]

MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "apps.core.middleware.guard_pages",
    "apps.core.middleware.refuse_excess",
    "apps.core.middleware.ExplainLostDatabase",
    "apps.core.sight.read_pulses_once",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "apps.access.login.proxy.admit_through_proxy",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django_htmx.middleware.HtmxMiddleware",
]

DATA_UPLOAD_MAX_NUMBER_FIELDS = 1000
ROOT_URLCONF = "project.urls"
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "DIRS": [_ASSETS / "templates"],
        "APP_DIRS": True,
        "OPTIONS": {
            "builtins": ["apps.core.templatetags.console", "django.templatetags.static"],
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
                "apps.console.context.frame",
            ],
        },
    }
]
DOCS_DIR = _ASSETS / "docs"
STATIC_URL = "/static/"
STATICFILES_DIRS = [_ASSETS / "static"]
WHITENOISE_USE_FINDERS = True

AUTH_USER_MODEL = "access.User"
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": "django.contrib.auth.password_validation.MinimumLengthValidator", "OPTIONS": {"min_length": 10}},
    {"NAME": "django.contrib.auth.password_validation.CommonPasswordValidator"},
]
PASSWORD_RESET_TIMEOUT = 3600
LOGIN_URL = LOGOUT_REDIRECT_URL = "login"
LOGIN_REDIRECT_URL = "overview"

REST_FRAMEWORK = {
    "DEFAULT_AUTHENTICATION_CLASSES": [
        "apps.access.authentication.BearerToken",
        "apps.access.authentication.ConsoleSession",
    ],
    "DEFAULT_PERMISSION_CLASSES": ["apps.core.rest.policy.HasRole"],
    "DEFAULT_PARSER_CLASSES": ["apps.core.rest.policy.BoundedJsonParser"],
    "DEFAULT_RENDERER_CLASSES": ["rest_framework.renderers.JSONRenderer"],
    "DEFAULT_FILTER_BACKENDS": [
        "django_filters.rest_framework.DjangoFilterBackend",
        "apps.core.rest.policy.StableOrdering",
    ],
    "DEFAULT_PAGINATION_CLASS": "apps.core.rest.policy.Pages",
    "DEFAULT_SCHEMA_CLASS": "apps.core.rest.schema.Schema",
    "EXCEPTION_HANDLER": "apps.core.rest.policy.handle_exception",
    "TEST_REQUEST_DEFAULT_FORMAT": "json",
}
SPECTACULAR_SETTINGS = {
    "TITLE": "Trimtab",
    "VERSION": "1",
    "DESCRIPTION": "Send a token as `Authorization: Bearer SECRET`. On this page, your console login serves as well.",
    "SCHEMA_PATH_PREFIX": "/api/v1/",
    "SERVE_INCLUDE_SCHEMA": False,
    "COMPONENT_SPLIT_REQUEST": True,
    "POSTPROCESSING_HOOKS": [],  # enums stay with their fields: several share a name and differ
}

LOGGING = logs.configuration()
