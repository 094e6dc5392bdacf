"""Applies compiled resources in order, and says truthfully why each change was made."""
