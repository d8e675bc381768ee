"""From a verified run's rows to its figures."""
