import sys

from crossfx.cli import main

sys.exit(main())
