"""What the families learn from."""
