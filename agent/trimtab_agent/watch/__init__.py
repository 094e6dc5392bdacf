"""Reads a Consul cluster, and compares its agents with its catalog."""
