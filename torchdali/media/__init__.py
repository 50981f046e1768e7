"""Private. Sources of pixels, and decoding on the CPU."""
