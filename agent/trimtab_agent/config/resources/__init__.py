"""What each type of resource does on the host. A type names its module here as its `provider`."""
