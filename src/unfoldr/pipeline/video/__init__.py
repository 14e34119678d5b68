"""The commands of the sequence models."""
