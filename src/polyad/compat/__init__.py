"""Working beside other libraries: TensorLy's interface, and conversions of models."""

from polyad.compat.conversions import from_pyttb, from_tensorly, to_pyttb, to_tensorly

__all__ = ["from_pyttb", "from_tensorly", "to_pyttb", "to_tensorly"]
