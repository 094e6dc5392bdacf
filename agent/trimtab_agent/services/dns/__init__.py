"""DNS for the `consul` domain, answered from the agent's copy of the catalog."""
