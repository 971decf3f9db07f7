"""Bringing pixels of any number type to 8 bits."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pgma.errors import PgmaError

# Resampling takes floats in [0, 1] a little past each end.
_OVERSHOOT = 0.25
# At most this share of the pixels, at each end of the range, can be specks.
_SPECK_SHARE = 0.01
# An image that spans less than this share of its bit depth is stretched.
_LOW_CONTRAST = 1 / 8
# What programs write where they have no data, and sensors where they have failed.
_FILL_VALUES = (-(2**31), -99999, -32768, -32767, -9999, -999, 32767, 65535, 2**31 - 1, 2**32 - 1)
_HUGE = 1e30
_SAMPLE = 2**16


def full_scale(array: NDArray[Any]) -> NDArray[np.uint8]:
    """Scale by bit depth alone, where every pixel counts, as in alpha or a painted mask."""
    if array.dtype == np.uint8:
        return array
    high = float(array.max(initial=0, where=np.isfinite(array)))
    is_unit = array.dtype.kind in "fb" and high < 1 + _OVERSHOOT
    return _rescale(array, 0, 1 if is_unit else _bit_depth_top(high) or high)


def to_8_bits(
    values: NDArray[Any], valid: NDArray[np.bool_] | None, name: str, *, refuse_normalised: bool
) -> NDArray[np.uint8]:
    """(H, W, C) values at a scale that no speck and no pixel outside `valid` changes.

    All bands share the scale, so hues stay. Pixels with no valid band are black.
    """
    if values.dtype in (np.uint8, np.bool_):
        return full_scale(values)
    if valid is None and (top := _evident_top(values)):
        return _rescale(values, 0, top)
    present = ~np.isnan(values) & (True if valid is None else valid)
    valid = present & np.isfinite(values)
    if not valid.any():
        return np.zeros(values.shape, np.uint8)
    fill = _undeclared_fill(values, valid)
    extent = _measure(values, valid & ~fill)
    if extent.empty and (saturated := fill & (values > 0)).any():
        # With nothing else in view, what saturates the sensor is the object.
        extent = _measure(values, valid & (saturated | ~fill))
    if refuse_normalised and values.shape[2] > 1 and extent.low < 0 and extent.top is None:
        raise PgmaError(f"{name} has negative values: give it in [0, 1], before normalising.")
    pixels = _rescale(values, *extent.shown)
    pixels[~present.any(axis=2)] = 0
    return pixels


def _evident_top(values: NDArray[Any]) -> float | None:
    """White, for the usual image that fills its bit depth and so needs no closer look."""
    low, high = values.min().item(), values.max().item()
    if not 0 <= low <= high or high in _FILL_VALUES:
        return None
    dark, bright = _bulk(values, np.broadcast_to(True, values.shape))
    top = 1 if values.dtype.kind == "f" and high <= 1 else _bit_depth_top(high)
    # Had specks raised the bit depth, the bulk would lie in its lowest quarter.
    return top if top and bright > top / 4 and bright - dark >= top * _LOW_CONTRAST else None


@dataclass(frozen=True)
class _Extent:
    """An image's range without its specks. `top` is white at its bit depth, if it has one."""

    low: float
    high: float
    top: float | None
    only_noise: bool

    @property
    def faint(self) -> bool:
        if self.top is None:
            return True
        return min(self.high, self.top) - max(self.low, 0) < self.top * _LOW_CONTRAST

    @property
    def empty(self) -> bool:
        return self.faint and self.only_noise

    @property
    def shown(self) -> tuple[float, float]:
        """The values that become black and white."""
        if self.top is None:
            return self.low, self.high
        # Stretched, an empty frame's noise would look like things.
        stays = self.low == self.high or (self.empty and self.high > self.top / 255)
        return (0, self.top) if stays or not self.faint else (self.low, self.high)


def _measure(values: NDArray[Any], valid: NDArray[np.bool_]) -> _Extent:
    dark, bright = _bulk(values, valid)
    plain = _is_plain(values, valid, (dark, bright))
    # On a plain ground, all but the very smallest specks are what the image shows.
    least = 3 if plain else 5
    low = _extreme(values, valid & (values < dark), -1, least, dark)
    high = _extreme(values, valid & (values > bright), 1, least, bright)
    # A grey map such as NDVI may lie just outside [0, 1] in earnest.
    near_unit = values.shape[2] > 1 or (dark > -0.05 and bright < 1.05)
    top: float | None
    if values.dtype.kind == "f" and near_unit and low > -_OVERSHOOT and high < 1 + _OVERSHOOT:
        top = 1
    else:
        top = _bit_depth_top(high) if low >= 0 else None
    return _Extent(low, high, top, plain and high - low <= 3 * (bright - dark))


def _bit_depth_top(high: float) -> int | None:
    """Sensors fill 8, 10, 12, 14 or 16 bits of a 16-bit file."""
    return next((2**bits - 1 for bits in range(8, 17, 2) if high < 2**bits), None)


def _rescale(values: NDArray[Any], low: float, high: float) -> NDArray[np.uint8]:
    # Single precision would flatten a narrow range that lies far from zero.
    with np.errstate(over="ignore"):
        single = low == 0 and 1e-30 < high < 1e30
        scaled: NDArray[Any] = values.astype(np.float32 if single else np.float64)
    np.fmax(scaled, low, out=scaled)  # This takes NaN to black too.
    np.minimum(scaled, high, out=scaled)
    scaled -= low
    scaled *= 255 / ((high - low) or 1)
    return scaled.round(out=scaled).astype(np.uint8)


def _sampling_step(values: NDArray[Any]) -> int:
    return max(int((values.size / _SAMPLE) ** 0.5), 1)


def _bulk(values: NDArray[Any], valid: NDArray[np.bool_]) -> tuple[float, float]:
    """The range of all but the darkest and brightest hundredth of the values."""
    step = _sampling_step(values)
    sample = values[::step, ::step][valid[::step, ::step]]
    shares = (_SPECK_SHARE, 1 - _SPECK_SHARE)
    low, high = np.quantile(sample if sample.size else values[valid], shares, method="nearest")
    return float(low), float(high)


def _is_plain(values: NDArray[Any], valid: NDArray[np.bool_], bulk: tuple[float, float]) -> bool:
    """Whether the bulk of an image is only noise: far pixels are as alike as neighbours."""
    step = _sampling_step(values)
    left, right = np.s_[::step, :-1:step], np.s_[::step, 1::step]
    both = (valid[left] & valid[right]).all(axis=2)
    pairs = np.stack([values[left][both], values[right][both]], dtype=np.float64).clip(*bulk)
    pairs = (pairs - bulk[0]) / ((bulk[1] - bulk[0]) or 1)
    if not pairs.size:
        return False
    # In noise, a step between neighbours has twice a pixel's variance.
    return bool(np.mean((pairs[0] - pairs[1]) ** 2) >= 1.6 * pairs.var(axis=(0, 1)).mean())


def _extreme(
    values: NDArray[Any], beyond: NDArray[np.bool_], sign: int, least: int, bound: float
) -> float:
    """The furthest value past `bound` that `least` pixels of some 5 x 5 window reach.

    So a hot pixel does not count, but a small bright object or a thin line does.
    """
    place = np.unravel_index(np.flatnonzero(beyond), beyond.shape)
    if len(place[0]) > _SAMPLE:
        furthest = np.argpartition(sign * values[place].astype(np.float64), -_SAMPLE)[-_SAMPLE:]
        place = tuple(axis[furthest] for axis in place)
    dy, dx = np.mgrid[-2:3, -2:3].reshape(2, 1, -1)
    y, x, band = place[0][:, None] + dy, place[1][:, None] + dx, place[2][:, None]
    height, width, _ = values.shape
    inside = (y >= 0) & (y < height) & (x >= 0) & (x < width)
    window = y % height, x % width, band
    reached = np.where(inside & beyond[window], sign * values[window].astype(np.float64), -np.inf)
    return sign * float(np.sort(reached, axis=1)[:, -least].max(initial=sign * bound))


def _undeclared_fill(values: NDArray[Any], valid: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Where the lowest or highest value is a usual fill value, and far from all the others."""
    fill = np.zeros(values.shape, bool)
    ends = [end for end in _range(values, valid) if end in _FILL_VALUES or abs(end) >= _HUGE]
    if not ends or not (rest := valid & ~np.isin(values, ends)).any():
        return fill
    low, high = _range(values, rest)
    for end in ends:
        marked = valid & (values == end)
        # Much of one bright value is a saturated object or a white ground.
        is_white = 0 < end < _HUGE and marked.mean() > 0.1
        if max(low - end, end - high) > high - low and not is_white:
            fill |= marked
    return fill


def _range(values: NDArray[Any], where: NDArray[np.bool_]) -> tuple[float, float]:
    some = values.flat[int(where.argmax())]
    return values.min(initial=some, where=where).item(), values.max(
        initial=some, where=where
    ).item()
