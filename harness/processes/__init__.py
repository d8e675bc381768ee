"""Running a program on this machine under a supervisor, and watching what it uses."""
