"""The configs that come with the package."""

from pathlib import Path


def shipped_configs() -> Path:
    """Their folder: inside the package once it is built, and beside it in a checkout."""
    package = Path(__file__).resolve().parents[1]
    return package / "configs" if (package / "configs").is_dir() else package.parent / "configs"
