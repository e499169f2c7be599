"""Motion, GNSS and matches become one pose: the pose graph, the evidence for a lock, and its integrity."""
