"""The two cures, both opt-in: a test boot pinned to a host, and the verdicts that Nova's weigher reads."""
