"""Consul's HTTP API, as the agent serves it."""
