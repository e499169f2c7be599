"""A bag through the localizer: trajectory, metrics, report and diagnosis."""
