import re
from typing import Any

from django import template
from django.utils.safestring import SafeString

from apps.core.actor import Actor
from apps.core.pages import cells

register = template.Library()
_TERMINAL_CODE = re.compile(r"\x1b(\[[0-?]*[ -/]*[@-~]|.)|\r")


@register.filter
def show(value: object) -> SafeString:
    """A time, a list or labels, as a table cell would show it."""
    return cells.cell(value).html()


@register.filter
def badge(word: str) -> SafeString:
    return cells.Badge(word).html()


@register.filter
def last_lines(text: str, count: int) -> str:
    """The end of a terminal's output, without its colour and cursor codes."""
    return "\n".join(_TERMINAL_CODE.sub("", text).splitlines()[-count:])


@register.filter
def has(actor: Actor, role: str) -> bool:
    return actor.has(role)


@register.inclusion_tag("parts/buttons.html", takes_context=True)
def buttons(context: template.Context, offered: list[Any], lead: bool = False) -> dict[str, Any]:
    """Shows those that the person may press. With `lead`, the first stands out."""
    return {"buttons": [button for button in offered if context["actor"].has(button.role)], "lead": lead}
