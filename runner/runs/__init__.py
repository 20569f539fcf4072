"""One stored run or sweep: its files, its scores and its caveats."""
