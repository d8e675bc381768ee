"""`replicate`: a new project from a sealed run, in which someone else can repeat it."""
