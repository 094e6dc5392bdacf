"""A fleet of light agents against a real server. `python -m benchmarks.fleet --help` tells how to run it."""
