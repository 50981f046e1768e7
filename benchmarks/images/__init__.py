"""The benchmarks of images, which `python -m benchmarks` runs."""
