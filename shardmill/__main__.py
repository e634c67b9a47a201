import sys

from shardmill.commands import main

sys.exit(main())
