"""Mathematics that MRI and sequences share."""
