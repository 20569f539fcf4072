import sys

# Run as a folder, Python puts that folder on the path, not the checkout.
from tools.benchmark.command import main

sys.exit(main())
