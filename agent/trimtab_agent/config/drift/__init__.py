"""Drift between runs: `paths` and `polls` say where to look, `check` compares, and `monitor` ties them together."""
