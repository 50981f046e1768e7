"""Makes the manual's tables and chart from the files in benchmarks/results."""
