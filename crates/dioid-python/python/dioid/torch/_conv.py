"""The transposed convolution with PyTorch's interface."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from ..conv import conv_transpose2d
from ._devices import usable


class ConvTranspose2d(nn.ConvTranspose2d):
    """In place of `torch.nn.ConvTranspose2d`. The output is contiguous, whatever the input's memory format."""

    def forward(self, input: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        """Return the output. `output_size` is its height and width, or its whole shape."""
        if self.padding_mode != "zeros":
            raise ValueError(f"ConvTranspose2d: padding_mode is {self.padding_mode!r}, but must be 'zeros'")
        extent: dict[str, Any] = {"output_padding": self.output_padding}
        if output_size is not None:
            extent = {"output_size": output_size[-2:] if len(output_size) == input.dim() else output_size}
        x, weight, bias = usable(input, low=True), usable(self.weight, low=True), usable(self.bias, low=True)
        padding: Any = self.padding
        y = conv_transpose2d(
            x, weight, bias, stride=self.stride, padding=padding, dilation=self.dilation, groups=self.groups, **extent
        )
        return y.to(input.device)
