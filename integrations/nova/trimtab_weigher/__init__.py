"""Weighs Nova's hosts by Trimtab's verdicts. It runs on Nova's Python, which may be as old as 3.6."""

from trimtab_weigher.weigher import EvidenceWeigher

__all__ = ["EvidenceWeigher"]
