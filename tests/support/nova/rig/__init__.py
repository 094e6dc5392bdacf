"""A small OpenStack cloud on loopback. It runs in Nova's own virtual environment, and `client.py` starts it.

Real: Keystone, Placement, and Nova's API, conductor, scheduler and compute managers, with their default policies.
Fake: the hypervisors (Nova's fake driver), Glance, Neutron and the message bus. The databases are SQLite.
Periodic tasks run only on request, quotas are off, and services report every 20 s instead of 10.
"""
