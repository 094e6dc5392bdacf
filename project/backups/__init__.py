"""`trimtab backup` and `trimtab restore`."""
