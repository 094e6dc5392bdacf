"""What every feature of the agent stands on: its identity, its data folder and its link to the server."""
