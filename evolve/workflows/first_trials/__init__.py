"""What a new run starts with: the genomes to try first, and the trials of `--from`."""
