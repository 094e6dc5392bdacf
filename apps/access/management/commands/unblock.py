from typing import Any

from django.core.management.base import BaseCommand, CommandError, CommandParser

from apps.access.actions import unblock_user
from apps.access.models import User
from apps.core.actor import SYSTEM


class Command(BaseCommand):
    help = "Forget a user's failed logins, so that the next one is not throttled."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("username")

    def handle(self, *args: Any, username: str, **options: Any) -> None:
        user = User.objects.filter(username=username).first()
        if user is None:
            raise CommandError(f"There is no user named {username}.")
        self.stdout.write(f"Failed logins forgotten: {unblock_user(user, actor=SYSTEM)}.")
