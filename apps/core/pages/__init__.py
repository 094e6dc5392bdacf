"""What every app's console pages are built from."""
