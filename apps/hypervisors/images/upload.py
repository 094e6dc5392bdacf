"""Takes an upload from the request into the store, and refuses it as soon as its fault can be known."""

from typing import Any

from django.core.exceptions import ValidationError
from django.http import HttpRequest
from rest_framework import serializers

from apps.core.actor import Actor, Role
from apps.core.rest.views import KnownFieldsOnly
from apps.core.validators import validate_name, validate_one_line
from apps.hypervisors.images import actions, multipart, store
from apps.hypervisors.models import Image
from apps.hypervisors.models.images import SSH_USER_HELP, validate_ssh_user
from trimtab_agent.shared.text import quoted

MOST_FIELD_BYTES = 2048
MOST_FRAMING_BYTES = 64 * 1024  # of the body, all that is not the file
_SEND_A_FILE = "Send the image as a file, as curl's -F file=@PATH does."


class UploadSerializer(KnownFieldsOnly):
    name = serializers.CharField(max_length=128, validators=[validate_name])
    format = serializers.ChoiceField(
        Image.Format.choices, error_messages={"invalid_choice": "Use qcow2 or raw. qemu-img can convert the others."}
    )
    description = serializers.CharField(
        max_length=256, required=False, allow_blank=True, validators=[validate_one_line]
    )
    ssh_user = serializers.CharField(
        max_length=32, required=False, allow_blank=True, validators=[validate_ssh_user], help_text=SSH_USER_HELP
    )
    sha256 = serializers.RegexField(
        r"\A[0-9a-fA-F]{64}\Z",
        required=False,
        allow_blank=True,
        error_messages={"invalid": "A SHA-256 is 64 hexadecimal digits."},
        help_text="The upload is refused if the file's differs.",
    )
    tenant = serializers.CharField(required=False, allow_blank=True, help_text="Makes it private to this tenant.")
    file = serializers.FileField()

    def get_fields(self) -> dict[str, Any]:
        fields = super().get_fields()
        fields["file"].required = not hasattr(self, "initial_data")  # the file goes to the store, not through here
        return fields


def receive(request: HttpRequest, *, actor: Actor) -> Image:
    actions.require_uploader(actor)
    least_size = int(request.headers.get("Content-Length") or 0) - MOST_FRAMING_BYTES
    actions.require_room(actions.owner_for(actor), least_size)
    image, written = Image(), None
    fields: dict[str, str] = {}
    with actions.storing(image):
        actions.require_disk_space(least_size)
        for part in multipart.parts(request.read, request.headers.get("Content-Type", "")):
            _require_expected(part, [*fields, *(["file"] if written else [])])
            if part.name == "file":
                _refuse_early(fields, least_size, actor)
                written = store.write(image, part.chunks)
            else:
                fields[part.name] = _text_of(part)
        values = _validated(fields)
        _describe(image, values, actor)
        if written is None:
            actions.admit(image, 0, actor=actor)  # so a client can try its fields before it sends gigabytes
            raise ValidationError({"file": _SEND_A_FILE})
        actions.register(image, written, actor=actor, sha256=values.get("sha256", ""))
    return image


def _require_expected(part: multipart.Part, seen: list[str]) -> None:
    known = UploadSerializer().fields
    if part.name not in known:
        raise ValidationError({part.name: f"Unknown field {quoted(part.name)}. Use: {', '.join(known)}."})
    if part.name in seen:
        raise ValidationError({part.name: "This field was sent twice."})
    if part.name == "file" and not part.is_file:
        raise ValidationError({"file": _SEND_A_FILE})


def _text_of(part: multipart.Part) -> str:
    try:
        return multipart.joined(part.chunks, MOST_FIELD_BYTES, f"The field {part.name}").decode()
    except UnicodeDecodeError:
        raise ValidationError({part.name: "This is not UTF-8 text."}) from None


def _refuse_early(fields: dict[str, str], least_size: int, actor: Actor) -> None:
    """Judges the fields that came before the file. More may follow it, so the owner can still be open."""
    values = _validated(fields, partial=True)
    if {"name", "format"} <= values.keys() and (actor.role == Role.TENANT or "tenant" in values):
        actions.admit(_describe(Image(), values, actor), least_size, actor=actor)


def _validated(fields: dict[str, str], *, partial: bool = False) -> dict[str, Any]:
    reader = UploadSerializer(data=fields, partial=partial)
    reader.is_valid(raise_exception=True)
    return reader.validated_data


def _describe(image: Image, values: dict[str, Any], actor: Actor) -> Image:
    image.name, image.format, image.description = values["name"], values["format"], values.get("description", "")
    image.ssh_user = values.get("ssh_user", "")
    image.tenant = actions.owner_for(actor, values.get("tenant", ""))
    return image
