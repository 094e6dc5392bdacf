"""How each kind of thing is compared and written, a module each."""
