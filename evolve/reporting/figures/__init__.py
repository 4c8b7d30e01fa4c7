"""`evolve plot`: figures for a paper, drawn by Matplotlib."""
