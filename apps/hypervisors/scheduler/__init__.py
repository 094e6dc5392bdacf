"""Where a VM goes, and which hosts to doubt. Pure: time comes in as `now`, in seconds, and state as values."""
