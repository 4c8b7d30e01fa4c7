"""The controller: it asks the strategy, feeds the executor and writes the record."""
