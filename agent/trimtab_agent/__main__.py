import sys

from trimtab_agent.cli import main

sys.exit(main())
