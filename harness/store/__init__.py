"""A run's folder as records, the writing of an open run, and the record of what was used up."""
