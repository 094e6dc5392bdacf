"""Reads and checks a revision, and compiles it for a host. See docs/manifests.md."""
