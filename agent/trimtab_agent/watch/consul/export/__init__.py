"""Reads all that a Consul stores, for `trimtab import-consul`. It sends nothing but GETs."""
