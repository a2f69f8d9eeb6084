"""Which observations the default network takes for images, and the sizes that its CNN works with."""

from __future__ import annotations

from typing import Any, NamedTuple, Sequence

from rlshim.errors import ConfigError

# By height and width. These are RLlib's, so that its checkpoints fit.
_PRESETS: dict[tuple[int, int], Filters] = {
    (10, 10): [[16, 5, 2], [32, 5, 2]],
    (42, 42): [[16, 4, 2], [32, 4, 2], [256, 11, 1]],
    (64, 64): [[16, 4, 2], [32, 4, 2], [64, 4, 2], [128, 4, 2]],
    (84, 84): [[16, 8, 4], [32, 4, 2], [256, 11, 1]],
    (96, 96): [[16, 8, 4], [32, 4, 2], [256, 11, 2]],
    (240, 320): [[16, [12, 16], [7, 9]], [32, 6, 4], [256, 9, 1]],
    (480, 640): [[16, [24, 32], [14, 18]], [32, 6, 4], [256, 9, 1]],
}
Filters = Sequence[Sequence[Any]]  # as in `conv_filters`


class Convolution(NamedTuple):
    channels: int
    kernel: tuple[int, ...]
    stride: tuple[int, ...]
    padding: tuple[int, ...]  # left, right, top and bottom; a negative one crops
    size: tuple[int, ...]  # of its output


def filters_for(shape: Sequence[int], given: Filters | None) -> Filters | None:
    """None if it is no image."""
    return (given or _PRESETS.get((shape[0], shape[1]))) if len(shape) == 3 else None


def pair(value: Any) -> tuple[int, ...]:
    return tuple(map(int, value if hasattr(value, "__len__") else (value, value)))


def convolutions(shape: Sequence[int], filters: Filters, flips: bool = False) -> list[Convolution]:
    """The last one has no padding if that leaves one pixel. `flips` gives it the other kind."""
    size, layers = tuple(shape[:2]), []
    for number, entry in enumerate(filters, 1):
        if len(entry) < 3 or tuple(entry[3:]) not in ((), ("same",), ("valid",)):
            raise ConfigError(
                f"conv_filters has the entry {entry!r}. Write [channels, kernel, stride], and "
                'after them "same" or "valid" if you want to choose the padding.'
            )
        kernel, stride = pair(entry[1]), pair(entry[2])
        valid = tuple((n - k) // s + 1 for n, k, s in zip(size, kernel, stride))
        is_valid = "valid" in entry[3:]
        if number == len(filters) and len(entry) == 3 and min(valid) > 0:
            is_valid = (valid == (1, 1)) != flips
        if is_valid and min(valid) < 1:
            raise ConfigError(
                f"conv_filters has the entry {entry!r}, whose kernel is larger than its input of "
                f'{size[0]}x{size[1]}. Shrink it, or choose the padding "same".'
            )
        after = valid if is_valid else tuple(-(-n // s) for n, s in zip(size, stride))
        tall, wide = (
            0 if is_valid else (m - 1) * s + k - n
            for n, m, k, s in zip(size, after, kernel, stride)
        )
        padding = wide // 2, wide - wide // 2, tall // 2, tall - tall // 2
        layers.append(Convolution(int(entry[0]), kernel, stride, padding, after))
        size = after
    return layers
