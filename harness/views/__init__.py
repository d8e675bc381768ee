"""What people read: a run's report and its calls, as blocks that render in four formats."""
