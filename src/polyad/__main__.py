"""``python -m polyad``."""

import sys

from polyad.cli import main

sys.exit(main())
