"""Gets the database ready: migrations, built-in rows and, the first time, a way in."""

import secrets
import shlex
import sys

import django
from django.core.management import call_command
from django.db import Error as DatabaseError
from django.db import connection

from project import environment
from project.commands.keys import clear_old_copies, require_key
from project.data_folder import data_folder, write_private
from trimtab_agent.terminal.errors import CommandFailed

FIRST_USER = "admin"
ADMIN_TOKEN_FILE = "admin.token"
_MIGRATION_LOCK = 0x7472696D  # any number that no other program uses on this database


def prepare() -> str | None:
    """Returns the first admin's password, if this was the first start."""
    django.setup()
    for warning in environment.misspellings():
        print(warning, file=sys.stderr)
    require_key()
    try:
        if connection.vendor == "postgresql":
            with connection.cursor() as cursor:  # held until the connection closes
                cursor.execute("SELECT pg_advisory_lock(%s)", [_MIGRATION_LOCK])
        call_command("migrate", verbosity=0, skip_checks=True)
        clear_old_copies()
        return _make_first_rows()
    except DatabaseError as error:
        raise CommandFailed(f"Cannot use the database: {str(error).strip()}") from None
    finally:
        connection.close()


def _make_first_rows() -> str | None:
    from apps.access import actions
    from apps.access.models import MANAGEMENT_POLICY_ID, Policy, Token, User
    from apps.agents.models import Environment
    from apps.alerts.actions import follow_default_route_setting
    from apps.core.actor import SYSTEM, Role
    from apps.core.changes import writing

    with writing():
        follow_default_route_setting()
        actions.follow_datacenter_setting()
        Environment.default()
        if User.objects.exists():
            return None
        password = secrets.token_urlsafe(15)
        actions.save_user(User(username=FIRST_USER, role=Role.ADMIN), actor=SYSTEM, password=password)
        token = Token(description="First admin token", role=Role.ADMIN)
        actions.save_token(token, actor=SYSTEM, policies=Policy.objects.filter(pk=MANAGEMENT_POLICY_ID))
        write_private(data_folder() / ADMIN_TOKEN_FILE, f"{token.secret}\n")
        return password


def describe_login(password: str | None) -> list[str]:
    data = data_folder()
    if password is None:
        program = [sys.executable, "-m", "project"] if sys.argv[0].endswith("__main__.py") else sys.argv[:1]
        command = shlex.join([*program, "manage", "--data", str(data), "resetlink", FIRST_USER])
        url = shlex.quote(environment.text("TRIMTAB_PUBLIC_URL"))  # `manage` has no --bind to take it from
        return [f"Log in   lost the password? TRIMTAB_PUBLIC_URL={url} {command}"]
    return [f"Log in   {FIRST_USER} / {password}   (shown only now)", f"API      token in {data / ADMIN_TOKEN_FILE}"]
