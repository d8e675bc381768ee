"""Pages, statistics and exports, drawn from runs that have just been verified."""
