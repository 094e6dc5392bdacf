"""How people get into the console: by password, by a mailed link, or through a proxy."""
