"""HLG and PQ pictures as an ordinary display shows them (ITU-R BT.2100 and BT.2408)."""

import numpy as np

PQ, HLG = 16, 18  # FFmpeg's numbers for these transfer functions
WHITE_NITS, HLG_PEAK_NITS = 203, 1000
KNEE = 0.8  # brighter light than this, as a share of white, is compressed
LUMA = np.array([0.2627, 0.6780, 0.0593], np.float32)
BT2020_TO_709 = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]], np.float32
)


def _nits(signal: np.ndarray, transfer: int) -> np.ndarray:
    if transfer == PQ:
        root = signal ** (1 / 78.84375)
        ratio = np.maximum(root - 0.8359375, 0) / (18.8515625 - 18.6875 * root)
        return 10_000 * ratio**6.277395
    bright = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
    scene = np.where(signal <= 0.5, signal * signal / 3, bright)
    return HLG_PEAK_NITS * scene * (scene @ LUMA)[..., None] ** 0.2


def tone_mapped(signal: np.ndarray, transfer: int) -> np.ndarray:
    """From BT.2020 RGB between 0 and 1 to BT.709 in 8 bits."""
    light = np.maximum(_nits(signal.clip(0, 1), transfer) / WHITE_NITS @ BT2020_TO_709.T, 0)
    excess = np.maximum(light - KNEE, 0)
    light += excess / (1 + excess / (1 - KNEE)) - excess
    return (255 * light ** (1 / 2.4) + 0.5).astype(np.uint8)
