from harness.sandbox.base import Sandbox as Isolation  # FORWARD

__all__ = ["Isolation"]
