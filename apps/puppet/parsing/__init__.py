"""From the body that Puppet posted to what its run amounts to. Nothing here imports Django."""
