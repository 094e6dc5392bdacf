"""What the trimtab command does. Django's settings are read once, so these import it only after setting up."""
