"""The 3D U-net."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from steadybeam.core.errors import SteadybeamError
from steadybeam.core.values.grid import Array

CHANNELS = 16  # of the input, padded with zeros: a whole number of vector registers
FINE = 16  # channels of the last layer, which gives a coarse network its full-size voxels back


class _Convolution(nn.Conv3d):
    def __init__(self, before: int, after: int) -> None:
        super().__init__(before, after, 3, padding=1)
        nn.init.kaiming_normal_(self.weight, 0.1)
        self.weight.data = self.weight.data.contiguous(memory_format=torch.channels_last_3d)

    def forward(self, x: Tensor) -> Tensor:
        """For a batch of one, torch takes a path that is up to six times slower on a CPU: so that is cut in two."""
        if len(x) > 1 or not x.is_cpu:
            return super().forward(x)
        length = x.shape[2]
        half, padded = (length + 1) // 2, nn.functional.pad(x, (0, 0, 0, 0, 1, 1 + length % 2))
        halves = torch.cat([padded[:, :, : half + 2], padded[:, :, half:]])
        halves = nn.functional.conv3d(halves, self.weight, self.bias, padding=(0, 1, 1))
        return halves.movedim(1, -1).flatten(0, 1)[None, :length].movedim(-1, 1)


class _Doubling(nn.Linear):
    """A transposed convolution of size and stride 2, as the matrix product that it is."""

    def __init__(self, before: int, after: int) -> None:
        super().__init__(before, 8 * after)

    def forward(self, x: Tensor) -> Tensor:
        cells = torch.unflatten(super().forward(x.movedim(1, -1)), -1, (2, 2, 2, -1)).permute(0, 1, 4, 2, 5, 3, 6, 7)
        return cells.reshape(len(x), *(2 * count for count in x.shape[2:]), -1).movedim(-1, 1)


def _halved(x: Tensor) -> Tensor:
    """The mean of each two by two by two voxels. torch's own pooling takes longer than all the convolutions."""
    x = x.movedim(1, -1)
    for axis in (1, 2, 3):
        x = torch.cat([x, x.narrow(axis, -1, 1)], axis) if x.shape[axis] % 2 else x
        x = torch.add(*torch.unflatten(x, axis, (-1, 2)).unbind(axis + 1))
    return (x / 8).movedim(-1, 1)


class UNet(nn.Module):
    """Takes boxes of any shape. The full-size level has one convolution each way, since it costs the most."""

    def __init__(self, widths: Sequence[int], batch_norm: bool, coarse_from: int = 0) -> None:
        """With `coarse_from`, it reads so many channels, and convolves on voxels of twice the size."""
        super().__init__()

        def block(*sizes: int) -> nn.Sequential:
            layers: list[nn.Module] = []
            for before, after in pairwise(sizes):
                layers += [_Convolution(before, after), nn.LeakyReLU(0.1, inplace=True)]
                layers += [nn.BatchNorm3d(after, momentum=0.03)] if batch_norm else []
            return nn.Sequential(*layers)

        first = block(coarse_from or CHANNELS, widths[0])
        self.down = nn.ModuleList([first, *(block(a, b, b) for a, b in pairwise(widths))])
        self.up = nn.ModuleList(_Doubling(b, a) for a, b in pairwise(widths))
        self.merge = nn.ModuleList(block(width, width) for width in widths[:-1])
        self.fine = nn.ModuleList([_Doubling(widths[0], FINE), nn.Linear(coarse_from, FINE)] if coarse_from else [])
        self.head = nn.Parameter(torch.zeros(FINE if coarse_from else widths[0]))
        self.level = nn.Parameter(torch.zeros(()))

    def forward(self, x: Tensor) -> Tensor:
        """`[sample, channel, x, y, z]` to `[sample, x, y, z]`."""
        skips, given = [], x
        x = _halved(x) if self.fine else x
        for level, down in enumerate(self.down):
            x = down(nn.functional.max_pool3d(x, 2, ceil_mode=True) if level else x)
            skips.append(x)
        for skip, up, merge in reversed(list(zip(skips, self.up, self.merge, strict=False))):
            x = merge(up(x)[..., : skip.shape[2], : skip.shape[3], : skip.shape[4]] + skip)
        if self.fine and not torch.is_grad_enabled():  # a few planes at a time stay in the cache
            slabs = zip(torch.split(x, 2, 2), torch.split(given, 4, 2), strict=True)
            return torch.cat([self._last(*pair) for pair in slabs], 1)
        return self._last(x, given)

    def _last(self, x: Tensor, given: Tensor) -> Tensor:
        if self.fine:
            x = self.fine[0](x)[..., : given.shape[2], : given.shape[3], : given.shape[4]]
            x = nn.functional.leaky_relu(x + self.fine[1](given.movedim(1, -1)).movedim(-1, 1), 0.1)
        with torch.autocast(x.device.type, enabled=False):  # bfloat16 would round the dose to half a per cent
            return x.movedim(1, -1).float() @ self.head + self.level

    def arrays(self, dtype: type = np.float32) -> dict[str, Array]:
        state = {name: value.cpu().numpy() for name, value in self.state_dict().items()}
        # Variances can lie below float16's range, and step counts above it.
        return {n: v.astype(np.float32 if "running" in n or "tracked" in n else dtype) for n, v in state.items()}

    def restore(self, arrays: Mapping[str, Array]) -> None:
        try:
            self.load_state_dict({name: torch.tensor(values) for name, values in arrays.items()})
        except RuntimeError as error:
            raise SteadybeamError("The model's weights do not fit its network. Copy or train it again.") from error


def network_for(kind: str, form: str, widths: Sequence[int]) -> UNet:
    return UNet(widths, form == "published", CHANNELS * (2 if kind == "nominal" else 1) if form == "site" else 0)
