"""The sandboxes that confine a job among this machine's own files and programs."""
