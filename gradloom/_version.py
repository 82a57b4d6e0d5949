"""Which Gradloom this is."""

import time

__version__ = "0.1.0"

# The cache on disk distrusts any source file that is newer.
IMPORTED_AT = time.time()
