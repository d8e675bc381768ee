"""The loopback proxy between a runtime and its provider, and a scripted model."""
