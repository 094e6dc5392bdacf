"""What each type of resource does on the host."""
