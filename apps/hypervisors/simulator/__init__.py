"""Drives the scheduler on a virtual clock, against faults that only the simulator can see."""
