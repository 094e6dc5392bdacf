"""The promise itself as a test: breaks a real fleet while it disturbs Trimtab, and scores what Trimtab then says."""
