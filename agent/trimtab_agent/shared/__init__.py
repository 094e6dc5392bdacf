"""What agent and server must agree on. Nothing here does I/O or reads a clock."""
