"""The rules for teams, whose members take turns."""
