"""The training loop, with its streams, data and inheritance."""
