"""Tone mapping of HDR video (ITU-R BT.2100) to the ordinary pictures that models were trained on."""

import numpy as np

PQ, HLG = 16, 18  # Transfer characteristics, as numbered by ITU-T H.273.

_REFERENCE_WHITE_NITS = 203
_HLG_PEAK_NITS = 1000
_KNEE = 0.6  # Light below this share of white is kept as it is; the rest is compressed.
_BT2020_LUMINANCE = np.array([0.2627, 0.6780, 0.0593], np.float32)
_BT2020_TO_BT709 = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]], np.float32
)


def _pq_nits(signal: np.ndarray) -> np.ndarray:
    root = signal ** (1 / 78.84375)
    return 10_000 * (np.maximum(root - 0.8359375, 0) / (18.8515625 - 18.6875 * root)) ** (1 / 0.1593017578125)


def _hlg_scene_light(signal: np.ndarray) -> np.ndarray:
    return np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12)


def tone_map(pixels: np.ndarray, transfer: int) -> np.ndarray:
    """(height, width, 3) uint16 BT.2020 signal to uint8 BT.709."""
    levels = np.linspace(0, 1, 65536)
    if transfer == PQ:
        nits = _pq_nits(levels).astype(np.float32)[pixels]
    else:
        light = _hlg_scene_light(levels).astype(np.float32)[pixels]
        nits = _HLG_PEAK_NITS * light * (light @ _BT2020_LUMINANCE)[..., None] ** 0.2
    light = np.maximum(nits @ (_BT2020_TO_BT709.T / _REFERENCE_WHITE_NITS), 0)
    # One factor for all three channels keeps the hue of highlights.
    brightest = np.maximum(np.maximum(light[..., 0], light[..., 1]), np.maximum(light[..., 2], _KNEE))
    excess = brightest - _KNEE
    light *= ((_KNEE + (1 - _KNEE) * excess / (excess + 1 - _KNEE)) / brightest)[..., None]
    return np.rint(255 * light ** (1 / 2.4)).astype(np.uint8)
