"""Measurements. docs/figures.md has the commands and the current results."""
