"""Shows a run in the terminal, as tables, figures or HTML, and in W&B. It never changes a run."""
