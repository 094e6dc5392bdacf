"""Reads the systems that someone else runs, and says what is wrong there. It changes nothing."""
