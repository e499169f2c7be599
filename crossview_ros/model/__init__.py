"""The networks and the shipped weights: tensors in, tensors out."""
