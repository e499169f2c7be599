"""The networks of the three papers, built from the blocks of the default model."""
