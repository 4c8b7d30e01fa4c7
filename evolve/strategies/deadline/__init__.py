"""Searches that spend a given time: short probes of many networks, and then a few finalists."""
