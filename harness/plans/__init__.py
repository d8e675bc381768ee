"""Reading and checking what people write. Each message names the place and the fix."""
