"""Photos with aerial imagery and a true pose: the public benchmarks, your own, and simulated ones."""
