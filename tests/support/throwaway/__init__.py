"""Hosts on which a test may install packages, add users and start units. Nothing done there reaches this machine."""
