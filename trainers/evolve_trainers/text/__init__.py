"""Read labelled texts for text classification."""
