"""Tells a broken host from a bad image, a hostile tenant and a fleet outage."""
