import sys
from pathlib import Path

# Run as a folder, Python puts that folder on the path, not the checkout.
sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

from scripts.benchmark.command import main

sys.exit(main())
