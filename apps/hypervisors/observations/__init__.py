"""The words for what can be wrong with hypervisors and instances."""
