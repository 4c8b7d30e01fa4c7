"""Networks as plain data, from which their cost, their inheritance and their modules all follow.

Only `modules` imports torch, so a strategy can weigh thousands of networks without it.
"""
