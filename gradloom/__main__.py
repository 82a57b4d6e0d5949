"""`python -m gradloom`."""

import sys

from gradloom._cli import main

if __name__ == "__main__":
    sys.exit(main())
