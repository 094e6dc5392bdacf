"""Holds the host to its environment's catalog."""
