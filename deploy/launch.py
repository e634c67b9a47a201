"""The Flex Template's entry point. The launcher passes only flags, so this adds the command."""

import sys

from beam_pipeline.cli import main

if __name__ == "__main__":
    sys.argv[1:1] = ["build", "--verbose"]
    sys.exit(main())
