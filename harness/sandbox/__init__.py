"""Where a job runs, and what it can reach. Each sandbox is one file, and one line of a table."""
