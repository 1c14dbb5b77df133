import sys

from densegcrf.cli import main

sys.exit(main())
