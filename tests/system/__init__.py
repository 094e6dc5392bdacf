"""A package, so that the fixtures which keep processes running end with its last test."""
