"""Receives the reports of a Puppet site, turns them into runs, and judges its nodes."""
