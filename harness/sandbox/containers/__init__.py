"""Podman and Docker: their images, and the sandbox that runs jobs in them."""
