"""`python -m dpcalc`."""

import sys

from dpcalc.cli.app import main

if __name__ == "__main__":
    sys.exit(main())
