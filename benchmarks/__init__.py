"""Speed and memory targets, with the peers in the same run: `python -m benchmarks FOLDER`."""
