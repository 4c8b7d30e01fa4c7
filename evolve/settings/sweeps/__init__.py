"""Reads W&B sweep files as settings, and checks them."""
