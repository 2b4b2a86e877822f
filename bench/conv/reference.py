"""A sample of each result in f64, since all of it would take longer than the benchmark.

Of an image, the sample is every channel of some pixels. Of a weight gradient, it is every tap of
some channels. All tensors have their channels last.
"""

import numpy as np

from treadle._bench.contenders import Array
from treadle._bench.conv_sizes import Sizes

_PIXELS = 48
_OUT_CHANNELS = 8
_IN_CHANNELS = 4


def sample_image(image: Array) -> Array:
    sample: Array = image[tuple(_pixels(image.shape))]
    return sample


def sample_weight(weight: Array) -> Array:
    outputs, inputs = _channels(weight.shape)
    sample: Array = weight[outputs][..., inputs]
    return sample


def output(sizes: Sizes, image: Array, weight: Array) -> Array:
    """Without the bias."""
    images, *pixels = _pixels(sizes.output_shape)[..., None]
    places = [
        pixel * axis.stride + taps * axis.dilation - axis.padding
        for axis, pixel, taps in zip(sizes.axes, pixels, _taps(sizes), strict=True)
    ]
    return _contract(sizes, _gather(image, images, places), weight, "ptgi,goti->pgo")


def input_gradient(sizes: Sizes, output_gradient: Array, weight: Array) -> Array:
    images, *pixels = _pixels(sizes.input_shape)[..., None]
    places = []
    for axis, pixel, taps in zip(sizes.axes, pixels, _taps(sizes), strict=True):
        place, remainder = np.divmod(pixel + axis.padding - taps * axis.dilation, axis.stride)
        places.append(np.where(remainder == 0, place, -1))
    return _contract(sizes, _gather(output_gradient, images, places), weight, "ptgo,goti->pgi")


def weight_gradient(sizes: Sizes, output_gradient: Array, image: Array) -> Array:
    outputs, inputs = _channels(sizes.weight_shape)
    groups = outputs // (sizes.out_channels // sizes.groups)
    padding = [(0, 0), *((axis.padding, axis.padding_end) for axis in sizes.axes), (0, 0)]
    result = np.empty((len(outputs), *sizes.each("kernel"), len(inputs)))
    for group in np.unique(groups):
        channels = group * sizes.weight_shape[-1] + inputs
        padded = np.pad(image.take(channels, axis=-1).astype(np.float64), padding)
        gradient = output_gradient.take(outputs[groups == group], axis=-1).astype(np.float64)
        for tap in _taps(sizes).T:
            window = [
                slice(
                    at * axis.dilation, at * axis.dilation + axis.output * axis.stride, axis.stride
                )
                for axis, at in zip(sizes.axes, tap, strict=True)
            ]
            rows = padded[:, *window].reshape(-1, len(inputs))
            result[groups == group, *tap] = gradient.reshape(len(rows), -1).T @ rows
    return result


def _pixels(shape: tuple[int, ...]) -> Array:
    """A row of indices for each axis but the channels. The first and last pixels are among them."""
    limits = np.array(shape[:-1])
    pixels = np.random.default_rng(0).integers(limits, size=(_PIXELS, len(limits)))
    pixels[0], pixels[1] = 0, limits - 1
    return pixels.T


def _channels(weight_shape: tuple[int, ...]) -> list[Array]:
    counts = (weight_shape[0], _OUT_CHANNELS), (weight_shape[-1], _IN_CHANNELS)
    return [np.unique(np.linspace(0, size - 1, count, dtype=int)) for size, count in counts]


def _taps(sizes: Sizes) -> Array:
    """A row of indices for each axis of the kernel."""
    return np.indices(sizes.each("kernel")).reshape(len(sizes.axes), -1)


def _gather(image: Array, images: Array, places: list[Array]) -> Array:
    """[pixel, tap, channel], with zeros for the places outside the image."""
    clipped = [
        place.clip(0, size - 1) for place, size in zip(places, image.shape[1:-1], strict=True)
    ]
    inside = np.equal(clipped, places)[..., None].all(axis=0)
    return np.where(inside, image[images, *clipped], 0)


def _contract(sizes: Sizes, patches: Array, weight: Array, formula: str) -> Array:
    """The formula's letters stand for pixel, tap, group, input channel and output channel."""
    pixels, taps, _ = patches.shape
    left = patches.astype(np.float64).reshape(pixels, taps, sizes.groups, -1)
    right = weight.astype(np.float64).reshape(sizes.groups, -1, taps, weight.shape[-1])
    result: Array = np.einsum(formula, left, right, optimize=True)
    return result.reshape(pixels, -1)
