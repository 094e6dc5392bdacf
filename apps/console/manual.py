"""The docs, served by the console: a finding's runbook must be there when nothing else is."""

import functools
import itertools
import re
from dataclasses import dataclass
from typing import Any

from django.conf import settings
from django.http import Http404
from django.utils.safestring import SafeString
from markdown_it import MarkdownIt

from apps.core.actor import Role
from apps.core.pages.base import Page


@dataclass(frozen=True)
class Chapter:
    title: str
    html: SafeString
    anchors: frozenset[str]


@functools.cache
def chapters() -> dict[str, Chapter]:
    """By file name, so that the pages' links to each other work here as they do in the repository."""
    return {path.name: _render(path.read_text()) for path in sorted(settings.DOCS_DIR.glob("*.md"))}


def _render(text: str) -> Chapter:
    markdown = MarkdownIt("commonmark", {"html": False}).enable("table")
    tokens, headings = markdown.parse(text), {}
    for token, following in itertools.pairwise(tokens):
        if token.type == "heading_open":
            anchor = re.sub(r"[^\w -]", "", following.content.lower()).replace(" ", "-")  # as GitHub makes them
            token.attrSet("id", anchor)
            headings[anchor] = following.content
    html = markdown.renderer.render(tokens, markdown.options, {})
    html = re.sub("<(pre|table)>", r'<\1 tabindex="0">', html)  # they scroll, and a keyboard must be able to
    return Chapter(next(iter(headings.values())), SafeString(html), frozenset(headings))


class ManualPage(Page):
    template_name = "console/manual.html"
    role = Role.TENANT

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        if not (chapter := chapters().get(kwargs["file"])):
            raise Http404
        self.title = chapter.title
        return super().get_context_data(chapter=chapter, chapters=chapters())
