"""The built-in trainer: its training loop, devices, data readers and weight inheritance."""
