"""What is on disk: the project's folders, a run's files, and the records of what was used up."""
