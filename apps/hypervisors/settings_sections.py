import json
from functools import cached_property
from typing import Any

import msgspec
from django.core.exceptions import ValidationError
from rest_framework import serializers

from apps.core.rest.sections import Section, Values
from apps.hypervisors.actions.hypervisors import save_settings
from apps.hypervisors.models import SchedulerSettings
from apps.hypervisors.scheduler.settings import Settings
from apps.hypervisors.simulator.reader import read_settings
from trimtab_agent.shared.tree import BadInput

_FIELDS = {int: serializers.IntegerField, float: serializers.FloatField, str: serializers.CharField}


class Scheduler(Section):
    """Its route has no serializer. Its one row is a `Settings`."""

    key = "scheduler"
    named_by = ()
    is_single = True

    @cached_property
    def fields(self) -> dict[str, serializers.Field]:
        return {key: _FIELDS[type(default)]() for key, default in self.defaults.items()}

    @cached_property
    def defaults(self) -> Values:
        return self.values_of(Settings())

    def values_of(self, row: Settings) -> Values:
        return msgspec.to_builtins(row)

    def exported(self, values: Values) -> Values:
        """A file that held the defaults would keep better ones out."""
        return {key: value for key, value in values.items() if value != self.defaults[key]}

    def rows(self) -> list[Any]:
        return [SchedulerSettings.current()]

    def save(self, row: Settings, values: Values) -> Values:
        for key, value in values.items():  # one by one, so that a refusal has its line
            try:
                read_settings(json.dumps({key: value}).encode(), row)
            except BadInput as error:
                raise ValidationError({key: str(error)}) from None
        save_settings(json.dumps(values).encode(), actor=self.actor, over=row)
        return self.values_of(SchedulerSettings.current())


SECTIONS = [Scheduler]
