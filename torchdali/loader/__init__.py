"""Private. Puts the other packages together into the DataLoader."""
