"""`exec`: one command as a one-call plan, handed to the one runner."""
