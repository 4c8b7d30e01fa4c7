"""Opens stored runs for reading."""
