"""One call, from an empty folder to an observation. Start with `call.py`."""
