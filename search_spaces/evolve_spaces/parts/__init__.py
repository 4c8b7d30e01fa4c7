"""Networks as plain data, from which their cost and their inheritance follow.

Nothing here imports torch, so a strategy can compare thousands of networks without it.
"""
