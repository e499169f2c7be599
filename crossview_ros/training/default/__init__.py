"""The default recipe, which makes the shipped weights."""
