"""``python -m dcv``."""

import sys

from dcv.cli import main

if __name__ == "__main__":
    sys.exit(main())
