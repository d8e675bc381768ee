"""What is settled and pinned for each arm: its programs, isolation, launch and secrets."""
