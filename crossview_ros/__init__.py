"""Lane-level global localization from a camera, a GNSS prior and aerial imagery."""

import os

# The idle threads of torch and NumPy spin by default. On a computer that has other work, as a robot's has, that makes a
# match several times slower. These must be set before either loads.
os.environ.setdefault("GOMP_SPINCOUNT", "3000")
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "18")  # 2¹⁸ cycles
