"""The colors of all figures, as hexadecimal RGB strings."""

import colorsys

INK = "#1f2933"
MUTED = "#616e7c"
ACCENT = "#c2185b"
# The palette of Okabe and Ito, whose colors remain distinct under color blindness.
_OKABE_ITO = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#8c8c8c", "#f0e442"]
_GOLDEN_ANGLE = 0.382  # in turns; consecutive multiples of it give well-separated hues


def get_class_colors(n_classes: int) -> list[str]:
    """Return `n_classes` distinct colors."""
    colors = _OKABE_ITO[:n_classes]
    for index in range(len(_OKABE_ITO), n_classes):
        hue = (_GOLDEN_ANGLE * index) % 1
        lightness = 0.35 + 0.12 * (index % 3)
        channels = colorsys.hls_to_rgb(hue, lightness, 0.6)
        colors.append("#" + bytes(round(255 * channel) for channel in channels).hex())
    return colors


def tint_color(color: str, strength: float) -> str:
    """Interpolate between white, at a `strength` of 0, and `color`, at 1."""
    channels = bytes.fromhex(color.removeprefix("#"))
    return "#" + bytes(round(255 + (channel - 255) * strength) for channel in channels).hex()
