from apps.puppet.models.classes import ClassSet

__all__ = ["ClassSet"]
