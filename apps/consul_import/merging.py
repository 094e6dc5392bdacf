"""What an import does with one thing, from how both sides stand now and how they stood at its last copy."""

from typing import NamedTuple

from trimtab_agent.shared.consul_import import Action, Side


class Marks(NamedTuple):
    """A digest of each side's. It is empty where there is no such thing."""

    consul: str = ""
    trimtab: str = ""


def decide(now: Marks, then: Marks, *, prune: bool, prefer: Side | None) -> tuple[Action, str]:
    """With the reason, for what is not copied."""
    if now.consul == now.trimtab or now == then:
        return "same", ""
    is_ours_changed = now.trimtab != then.trimtab
    if is_ours_changed and prefer != "consul":
        ours = _how(now.trimtab, then.trimtab)
        if now.consul == then.consul:
            return "kept", f"{ours} in Trimtab"
        return "kept" if prefer else "conflict", f"{_how(now.consul, then.consul)} in Consul, and {ours} in Trimtab"
    why = "over Trimtab's own change" if is_ours_changed else ""
    if not now.consul:
        return ("delete", why) if prune else ("gone", "")
    return ("change" if now.trimtab else "add"), why


def _how(now: str, then: str) -> str:
    return "changed" if now and then else "made" if now else "deleted"
