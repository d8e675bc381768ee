"""Graders, which gather the evidence that a pure rule then scores."""
