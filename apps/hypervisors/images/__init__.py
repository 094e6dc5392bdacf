"""Disk images: taking them in, keeping their files, and checking them before any guest uses them."""
