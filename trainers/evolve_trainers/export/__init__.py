"""Export a trial's trained network, load it again, and predict with it."""
