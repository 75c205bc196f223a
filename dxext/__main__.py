import sys

from dxext.cli import main

sys.exit(main())
