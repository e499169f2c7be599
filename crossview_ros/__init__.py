"""Lane-level global localization from a camera, a GNSS prior and aerial imagery."""

import os

# Torch's idle threads spin by default. On a computer that has other work, as a robot's has, that makes it several times
# slower. This must be set before torch loads.
os.environ.setdefault("GOMP_SPINCOUNT", "3000")
