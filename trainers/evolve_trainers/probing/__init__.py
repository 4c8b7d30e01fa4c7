"""Linear probes of pretrained networks.

Such a network has `heads()`, the linear layers that give its logits; `cuts()`, by depth the blocks
after which it could end; and `pool(output, inputs)`, a block's features as a head there would get
them.
"""
