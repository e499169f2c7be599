"""Single photos against aerial imagery."""
