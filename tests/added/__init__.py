"""Parts from outside the package. Each is one file, as it would be inside."""
