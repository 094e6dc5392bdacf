from datetime import timedelta
from functools import cached_property
from typing import Any

from django.utils import timezone
from drf_spectacular.utils import extend_schema, extend_schema_field
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.generics import get_object_or_404
from rest_framework.request import Request
from rest_framework.response import Response

from apps.core import sight
from apps.core.periods import PeriodForm, within
from apps.core.rest.parameters import PERIOD, cleaned
from apps.core.rest.policy import Pages
from apps.core.rest.views import Editable, KnownFieldsOnly, Readable, RowSerializer, labels_field
from apps.core.timeline.views import EntrySerializer
from apps.findings import actions
from apps.findings.filters import FindingFilters, SilenceFilters
from apps.findings.kinds import Kind
from apps.findings.models import Finding, FindingEvent, Silence, hosts_in_maintenance
from apps.findings.timeline import changes_before
from trimtab_agent.shared.text import did_you_mean, quoted

_ALL_KINDS = "the runbook lists them."


class RemedyActionSerializer(serializers.Serializer):
    label = serializers.CharField()  # type: ignore[assignment]
    method = serializers.CharField()
    url = serializers.CharField()
    role = serializers.CharField()
    confirm = serializers.CharField(help_text="What to ask a person first. It may be empty.")
    destroys = serializers.BooleanField(help_text="It takes something away.")


class FindingSerializer(RowSerializer):
    actions = RemedyActionSerializer(source="buttons", many=True, read_only=True)
    cured = serializers.BooleanField(
        read_only=True, allow_null=True, help_text="Null while it is open. If false, `resolution` says how it ended."
    )
    in_maintenance = serializers.SerializerMethodField(
        help_text="It is open, and its host's maintenance holds its alerts."
    )

    class Meta:
        model = Finding
        fields = [
            *("id", "kind", "severity", "state", "source", "host", "environment", "subject", "group"),
            *("cause", "remedy", "runbook_url", "actions", "evidence", "opened_at", "resolved_at", "resolution"),
            *(
                "cured",
                "occurrences",
                "acknowledged_at",
                "acknowledged_by",
                "muted_until",
                "in_maintenance",
                "commands",
            ),
        ]

    @cached_property
    def _maintained(self) -> frozenset[str]:
        return hosts_in_maintenance()

    def get_in_maintenance(self, finding: Finding) -> bool:
        return finding.is_in_maintenance(self._maintained)


class WholeFindingSerializer(FindingSerializer):
    details = serializers.SerializerMethodField(help_text="Of open drift: its events. Diffs are for operators.")
    changes = serializers.SerializerMethodField(help_text="What changed on its host just before it opened.")

    class Meta(FindingSerializer.Meta):
        fields = [*FindingSerializer.Meta.fields, "details", "changes"]

    def get_details(self, finding: Finding) -> dict[str, Any] | None:
        details = finding.details_for(self.context["request"].auth)
        return details.data if details else None

    @extend_schema_field(EntrySerializer(many=True))
    def get_changes(self, finding: Finding) -> Any:
        return EntrySerializer(changes_before(finding, self.context["request"].auth), many=True).data


class FindingEventSerializer(RowSerializer):
    class Meta:
        model = FindingEvent
        fields = ["at", "kind", "actor", "text"]


class MuteSerializer(KnownFieldsOnly):
    until = serializers.DateTimeField(required=False)
    seconds = serializers.IntegerField(required=False, min_value=1, max_value=366 * 86400)

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        if len(attrs) != 1:
            raise serializers.ValidationError({"until": "Give either until or seconds."})
        return attrs if "until" in attrs else {"until": timezone.now() + timedelta(seconds=attrs["seconds"])}


class FindingPages(Pages):
    """So that a script cannot take an empty list from a blind server for good news."""

    def get_paginated_response(self, data: Any) -> Response:
        response = super().get_paginated_response(data)
        response.data["cannot_tell"] = sight.why_blind()
        return response

    def get_paginated_response_schema(self, schema: dict[str, Any]) -> dict[str, Any]:
        described = super().get_paginated_response_schema(schema)
        why = "Why faults may be missing from this list now. Empty while Trimtab would notice one."
        described["properties"]["cannot_tell"] = {"type": "string", "description": why}
        described["required"].append("cannot_tell")
        return described


class FindingViewSet(Readable):
    """What is wrong, or was: each with its cause and its remedy."""

    queryset = Finding.objects.all()
    filterset_class = FindingFilters
    pagination_class = FindingPages
    ordering_fields = ["opened_at", "resolved_at", "severity", "kind", "host"]
    own_parameters = {"events": PERIOD}
    performs = {
        "acknowledge": actions.acknowledge,
        "acknowledge_group": actions.acknowledge_group,
        "unmute": actions.unmute,
    }

    def get_serializer_class(self) -> type[FindingSerializer]:
        return WholeFindingSerializer if self.detail else FindingSerializer

    @extend_schema(request=None)
    @action(detail=True, methods=["post"])
    def acknowledge(self, request: Request, pk: str) -> Response:
        """Say that someone is on it. This stops reminders."""
        actions.acknowledge(self.get_object(), actor=self.actor)
        return self.retrieve(request)

    @extend_schema(request=None)
    @action(detail=True, methods=["post"], url_path="acknowledge-group")
    def acknowledge_group(self, request: Request, pk: str) -> Response:
        """Acknowledge it, and the open findings with its cause. Muted and silenced ones are a group apart."""
        actions.acknowledge_group(self.get_object(), actor=self.actor)
        return self.retrieve(request)

    @extend_schema(request=MuteSerializer)
    @action(detail=True, methods=["post"])
    def mute(self, request: Request, pk: str) -> Response:
        """Send no alert about it until a time, or for some seconds."""
        actions.mute(self.get_object(), self.validated(MuteSerializer)["until"], actor=self.actor)
        return self.retrieve(request)

    @extend_schema(request=None)
    @action(detail=True, methods=["post"])
    def unmute(self, request: Request, pk: str) -> Response:
        """End a mute early."""
        actions.unmute(self.get_object(), actor=self.actor)
        return self.retrieve(request)

    @extend_schema(responses=FindingEventSerializer(many=True), filters=False, parameters=PERIOD)
    @action(detail=True, pagination_class=Pages)
    def events(self, request: Request, pk: str) -> Response:
        """Its own history, newest first."""
        finding = get_object_or_404(Finding.objects.all(), pk=pk)  # `get_object` would apply the period to findings
        page = self.paginate_queryset(finding.events.filter(within("at", **cleaned(PeriodForm(request.query_params)))))
        return self.get_paginated_response(FindingEventSerializer(page, many=True).data)


class KindField(serializers.ChoiceField):
    def __init__(self, **options: Any) -> None:
        super().__init__(Kind.choices, **options)

    def to_internal_value(self, data: Any) -> Any:
        try:
            return super().to_internal_value(data)
        except serializers.ValidationError:
            word = str(data)
        holding = [quoted(kind) for kind in Kind.values if word.lower() in kind.split(".")]
        hint = f"did you mean {' or '.join(holding)}?" if holding else did_you_mean(word, Kind.values, _ALL_KINDS)
        raise serializers.ValidationError(f"{quoted(word)} is not a kind of finding; {hint}")


class SilenceSerializer(RowSerializer):
    kind = KindField(required=False, allow_blank=True)
    labels = labels_field()
    selectors = ("labels",)
    state = serializers.CharField(read_only=True)

    class Meta:
        model = Silence
        fields = [
            "id",
            "host",
            "labels",
            "environment",
            "kind",
            "starts_at",
            "ends_at",
            "reason",
            "state",
            "created_by",
        ]


class SilenceViewSet(Editable):
    """Times, set ahead, in which matching findings send no alert."""

    queryset = Silence.objects.all()
    serializer_class = SilenceSerializer
    filterset_class = SilenceFilters
    ordering_fields = ["starts_at", "ends_at"]
    save_action = actions.save_silence
    delete_action = actions.delete_silence
