"""Reads an OpenStack cloud with GET requests, and says which hosts Nova shuns and why.

`reader.poll` brings a `known.Known` up to date, and `diagnosis.diagnose` judges it. Only `reader` and the modules that
it calls import keystoneauth1.
"""
