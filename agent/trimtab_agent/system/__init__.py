"""Work on the local machine that both the agent and the server need."""
