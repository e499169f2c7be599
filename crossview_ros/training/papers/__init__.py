"""How the networks of the three papers are trained."""
