"""Array type aliases. The physics formulas use only the operations that NumPy and torch have in common."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
ArrayOrTensor = Any  # Naming torch's type would import torch.
Gains = tuple[float, float, float]
Matrix = tuple[Gains, Gains, Gains]
