"""numpy, imported at its first use. A plain run never uses it, and would start a quarter slower with it."""

from typing import TYPE_CHECKING, Any

__all__ = ["np"]

if TYPE_CHECKING:
    import numpy as np
else:

    class _Numpy:
        def __getattr__(self, name: str) -> Any:
            import numpy

            return vars(self).setdefault(name, getattr(numpy, name))

    np = _Numpy()
