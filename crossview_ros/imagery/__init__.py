"""Aerial imagery from files and tile services, warped to east/north metres."""
