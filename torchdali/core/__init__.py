"""Private. What every other package shares; it imports none of them."""
