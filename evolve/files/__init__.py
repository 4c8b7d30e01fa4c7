"""Reading the files that users bring, as people really save them."""
