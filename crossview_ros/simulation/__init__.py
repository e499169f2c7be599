"""Simulated worlds, and drives and training views rendered from them."""
