from collections import defaultdict
from typing import Any

from django.db import migrations
from django.db.models import Max

LONG_AGO = -86400  # uptime begins at 0


def split_notices(apps: Any, _: Any) -> None:
    """A notice stood for both of its route's channels, and counted a refused alert as told."""
    notices = apps.get_model("alerts", "Notice").objects
    for route in apps.get_model("alerts", "Route").objects.all():
        old = list(notices.filter(route=route))
        states: dict[object, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
        telling = route.deliveries.filter(message_id__in=notices.filter(route=route).values("message_id"))
        for message, channel, state in telling.values_list("message_id", "channel", "state"):
            states[message][channel].add(state)
        notices.filter(route=route).delete()
        channels = [name for name, has in (("email", route.recipients), ("webhook", route.sealed_webhook_url)) if has]
        notices.bulk_create(
            notices.model(
                **{name: getattr(notice, name) for name in ("route_id", "finding_id", "reason", "group", "message_id")},
                **({"owed_from": 0, "refusals": 1} if states[notice.message_id].get(channel) == {"failed"} else {}),
                channel=channel,
            )
            for notice in old
            for channel in channels
            if channel in (states[notice.message_id] or channels)  # retention may have taken the deliveries
        )


def start_from_now(apps: Any, _: Any) -> None:
    """What ended before is no news, and what was sent before does not count towards a ceiling."""
    if last := apps.get_model("findings", "FindingEvent").objects.aggregate(last=Max("pk"))["last"]:
        apps.get_model("alerts", "Planner").objects.create(pk=1, last_event=last)
    apps.get_model("alerts", "Delivery").objects.exclude(state="pending").update(queued_uptime=LONG_AGO)


class Migration(migrations.Migration):
    dependencies = [("alerts", "0002_uptime_and_refusals")]

    operations = [migrations.RunPython(split_notices), migrations.RunPython(start_from_now)]
