"""Running processes under limits, and isolating them."""
