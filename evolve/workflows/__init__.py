"""Plans and launches searches, sweeps and retrainings. One launcher runs all three."""
