"""Live containers: one lasts for a whole call, and the agent works in the image's own files."""
