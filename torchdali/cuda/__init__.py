"""Private. The GPU executor, and the only user of `native`."""
