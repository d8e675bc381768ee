"""The release of the harness, which every lock names."""

VERSION = "1.0.0"
