"""The thin ASGI layer in front of Django. It parks long polls, which Django would give a thread and connection each."""
