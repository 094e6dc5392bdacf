import json
import re
from datetime import datetime
from itertools import chain
from typing import Any

from django import template
from django.template.loader import render_to_string
from django.utils.html import format_html, format_html_join
from django.utils.safestring import SafeString

from apps.core.actor import Actor
from apps.core.pages import cells, commands

register = template.Library()
_DIFF_HEADER = re.compile(r"\A--- .*\n\+\+\+ .*\n")
_TERMINAL_CODE = re.compile(r"\x1b(\[[0-?]*[ -/]*[@-~]|.)|\r")


@register.filter
def show(value: object) -> SafeString:
    """A time, a list or labels, as a table cell would show it."""
    return cells.cell(value).html()


@register.filter
def thousands(count: int) -> str:
    return f"{count:,}"


@register.filter
def before(earlier: datetime, later: datetime) -> str:
    seconds = round((later - earlier).total_seconds())
    if seconds < 0:
        return "meanwhile"
    return f"{seconds} s before" if seconds < 60 else f"{seconds // 60} min before"


@register.filter
def badge(word: str) -> SafeString:
    return cells.Badge(word).html()


@register.filter
def last_lines(text: str, count: int) -> str:
    """The end of a terminal's output, without its colour and cursor codes."""
    return "\n".join(_TERMINAL_CODE.sub("", text).splitlines()[-count:])


@register.filter
def diff(text: str) -> SafeString:
    kinds = {"+": "added", "-": "removed", "@": "place"}
    lines = ((kinds.get(line[:1], "same"), line) for line in _DIFF_HEADER.sub("", text).splitlines())
    return format_html('<pre class="diff">{}</pre>', format_html_join("", '<span class="{}">{}\n</span>', lines))


@register.filter
def plain_json(value: object) -> str:
    return value if isinstance(value, str) and value else json.dumps(value, ensure_ascii=False)


@register.filter
def has(actor: Actor, role: str) -> bool:
    return actor.has(role)


@register.inclusion_tag("parts/buttons.html", takes_context=True)
def buttons(context: template.Context, offered: list[Any], *more: list[Any], lead: bool = False) -> dict[str, Any]:
    """Shows those that the person may press, but none that leads to this page, and last those that destroy.

    With `lead`, the first of `offered` stands out, unless it asks a question.
    """
    actor, here = context["actor"], ("get", context["request"].path)
    shown = [each for each in chain(offered, *more) if actor.has(each.role) and (each.method, each.url) != here]
    leads = lead and shown and shown[0] in offered and not shown[0].confirm
    return {"buttons": sorted(shown, key=lambda each: each.destroys), "lead": shown[0] if leads else None}


@register.simple_block_tag
def command(content: SafeString, secret: bool = False) -> SafeString:
    """Stands alone as code, with a button that copies it. A `secret` is one that cannot be shown again."""
    return render_to_string("parts/command.html", {"text": content, "secret": secret})


@register.inclusion_tag("parts/remedy.html")
def remedy(finding: Any) -> dict[str, Any]:
    return {"parts": list(commands.apart(finding.remedy, finding.commands))}
