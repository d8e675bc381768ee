"""`import`: each file turns one kind of source into a corpus and a plan."""
