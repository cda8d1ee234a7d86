"""Work that several models have in common on a split, done once."""
