"""What a call starts from and what it leaves: its folders, their snapshots and their grading."""
