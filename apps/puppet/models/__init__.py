from apps.puppet.models.classes import ClassSet
from apps.puppet.models.reports import Node, UnreadableReport, WaitingReport

__all__ = ["ClassSet", "Node", "UnreadableReport", "WaitingReport"]
