"""The user's store of builds and images: filling it from an archive, and pruning it."""
