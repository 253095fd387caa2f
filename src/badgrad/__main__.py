import sys

from badgrad.cli import main

sys.exit(main())
