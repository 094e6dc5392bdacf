"""Reads a Consul that someone else runs, and compares its agents with its catalog. It changes nothing there."""
