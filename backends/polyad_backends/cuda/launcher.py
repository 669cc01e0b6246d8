"""The interface between the kernels and an array library."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

from polyad.backend import Array, T, arrays_in
from polyad_backends.cuda.runtime import Launch

ALIGNMENT = 16
"""The byte alignment that the kernels' vector loads require."""


class Launcher(ABC):
    """Runs kernels on the arrays of one library."""

    @abstractmethod
    def dispatch(
        self, operation: Callable[..., T], fallback: Callable[..., T], *operands: Any
    ) -> T:
        """Return ``operation(self, *operands)``, or ``fallback(*operands)`` if kernels cannot run.

        They cannot on other devices, without NVRTC, or where a derivative is recorded.
        """

    @abstractmethod
    def launch(self, launch: Launch, inputs: Sequence[Array], shape: tuple[int, ...]) -> Array:
        """Run a kernel. Its output has `shape`, and the dtype and device of the last input."""


class EagerLauncher(Launcher):
    """A launcher for a library whose arrays expose their device pointers."""

    def dispatch(
        self, operation: Callable[..., T], fallback: Callable[..., T], *operands: Any
    ) -> T:
        """Use the kernels if all operands are on one supported device."""
        if self.supports(arrays_in(operands)):
            return operation(self, *operands)
        return fallback(*operands)

    def launch(self, launch: Launch, inputs: Sequence[Array], shape: tuple[int, ...]) -> Array:
        """Copy any input that is strided or misaligned, and enqueue the kernel."""
        arrays = [
            array if self.is_contiguous(array) and self._is_aligned(array) else self.copy(array)
            for array in inputs
        ]
        output = self.allocate(shape, inputs[-1])
        self.enqueue(launch, [self.get_pointer(array) for array in (*arrays, output)], output)
        return output

    def _is_aligned(self, array: Array) -> bool:
        return self.get_pointer(array) % ALIGNMENT == 0

    @abstractmethod
    def supports(self, arrays: Sequence[Array]) -> bool:
        """Return whether kernels can read `arrays`."""

    @abstractmethod
    def is_contiguous(self, array: Array) -> bool:
        """Return whether `array` is in C order."""

    @abstractmethod
    def copy(self, array: Array) -> Array:
        """Return a copy of `array` in C order."""

    @abstractmethod
    def allocate(self, shape: tuple[int, ...], like: Array) -> Array:
        """Return an uninitialized array with the dtype and device of `like`."""

    @abstractmethod
    def get_pointer(self, array: Array) -> int:
        """Return the address of the first element of `array`."""

    @abstractmethod
    def enqueue(self, launch: Launch, pointers: Sequence[int], like: Array) -> None:
        """Enqueue `launch` on the caller's current stream for the device of `like`."""
