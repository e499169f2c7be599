"""Poses, the local east/north frame, rasters and cameras."""
