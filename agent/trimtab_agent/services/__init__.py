"""The service catalog's side of the agent: what runs on this host, its checks, and Consul's API."""
