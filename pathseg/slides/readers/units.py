"""Units of length, as image files spell them."""

import re

from pathseg.utils.geometry import Spacing

MICRONS_PER_INCH = 25_400.0
_PREFIXES = {
    "p": 1e-6, "pico": 1e-6, "n": 1e-3, "nano": 1e-3, "u": 1.0, "μ": 1.0, "micro": 1.0, "m": 1e3,
    "milli": 1e3, "c": 1e4, "centi": 1e4, "d": 1e5, "deci": 1e5, "": 1e6,
}  # fmt: skip
_MICRONS_PER_UNIT = {
    **{
        prefix + metre: microns
        for prefix, microns in _PREFIXES.items()
        for metre in ("m", "meter", "metre")
    },
    **dict.fromkeys(["micron", "μ", "âμm"], 1.0),  # the last is UTF-8 that was read as Latin-1
    **dict.fromkeys(["å", "angstrom", "ångström"], 1e-4),
    **dict.fromkeys(["in", "inch", "inches"], MICRONS_PER_INCH),
    "thou": 25.4,
    "pt": MICRONS_PER_INCH / 72,
    "li": MICRONS_PER_INCH / 12,
    "ft": MICRONS_PER_INCH * 12,
}
_UNICODE_ESCAPE = re.compile(r"\\+u([0-9A-Fa-f]{4})")  # ImageJ writes µ as \u00B5


def get_microns_per_unit(unit: str) -> float | None:
    """Return the length of `unit` in µm, or None if it is not a length, such as "pixel"."""
    unescaped = _UNICODE_ESCAPE.sub(lambda match: chr(int(match[1], 16)), unit)
    name = unescaped.strip().casefold()  # also maps the micro sign to the Greek letter
    return _MICRONS_PER_UNIT.get(name) or _MICRONS_PER_UNIT.get(name.removesuffix("s") or name)


def convert_dpi_to_mpp(dpi: tuple[float, float]) -> Spacing | None:
    """Convert an (x, y) resolution in dots per inch to µm per pixel; None unless it is positive."""
    if min(dpi) > 0:
        return Spacing(MICRONS_PER_INCH / float(dpi[0]), MICRONS_PER_INCH / float(dpi[1]))
    return None
