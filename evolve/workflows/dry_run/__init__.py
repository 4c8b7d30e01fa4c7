"""What `--dry-run` shows, without creating a run."""
