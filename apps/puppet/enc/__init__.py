"""Puppet's external node classifier."""
