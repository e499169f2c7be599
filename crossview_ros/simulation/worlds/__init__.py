"""Worlds as rasters: procedural ones, and orthophotos with their buildings and trees raised."""
