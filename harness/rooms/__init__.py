"""What a call starts from and what it leaves: its folders, and their snapshots."""
