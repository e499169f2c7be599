"""Lane-level global localization from a camera, a GNSS prior and aerial imagery."""
