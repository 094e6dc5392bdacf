from typing import Any

from django.core.management.base import BaseCommand, CommandError, CommandParser

from apps.access.login.passwords import make_link
from apps.access.models import User
from apps.core.actor import SYSTEM
from apps.core.errors import Conflict


class Command(BaseCommand):
    help = "Print a link that sets a user's password. It works once, within an hour."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("username")

    def handle(self, *args: Any, username: str, **options: Any) -> None:
        user = User.objects.filter(username=username).first()
        if user is None:
            raise CommandError(f"There is no user named {username}.")
        try:
            self.stdout.write(make_link(user, actor=SYSTEM))
        except Conflict as refusal:
            raise CommandError(str(refusal)) from None
