"""Writing runs out: the report's folder, a call's room, and a file for each format of `export`."""
