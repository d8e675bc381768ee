"""What runs inside a container. It is copied there, so it uses the standard library alone.

The harness uses `channel` and `files` too, for its own end of the conversation.
"""
