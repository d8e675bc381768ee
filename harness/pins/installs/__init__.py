"""`runtime.install`: fetching a CLI through npm, and keeping it in the user's store."""
