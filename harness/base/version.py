"""The release of the harness, which every lock names."""

VERSION = "2.0.0"
