"""The video targets, with the peers in the same run: `python -m benchmarks.video FILE`."""
