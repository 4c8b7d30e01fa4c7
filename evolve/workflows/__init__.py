"""Search, sweep and retrain: each is a plan, and one launch runs any of them."""
