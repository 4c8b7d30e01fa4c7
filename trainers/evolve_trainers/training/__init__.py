"""One trial's training as an object, and the one loop that drives it."""
