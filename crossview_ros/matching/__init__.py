"""From a ground view and aerial imagery to a distribution over poses."""
