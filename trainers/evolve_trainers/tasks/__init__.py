"""What a network is trained to do: data, loss and metrics."""
