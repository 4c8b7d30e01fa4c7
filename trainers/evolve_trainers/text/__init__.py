"""Text classification: reading labelled texts, and the task that trains on them."""
