"""Names for directions on the fundus."""

from choroidkit.data.geometry import Eye


def get_direction_name(bearing_deg: float, eye: Eye | None) -> str:
    """Name the nearest axis. A bearing of 0 is the viewer's right: nasal in a right eye."""
    quadrant = round(bearing_deg / 90) % 4
    if quadrant % 2:
        return "superior" if quadrant == 1 else "inferior"
    if eye is None:
        return "right" if quadrant == 0 else "left"
    return "nasal" if (quadrant == 0) == (eye == "right") else "temporal"


def get_oblique_direction_name(bearing_deg: float, eye: Eye | None) -> str:
    """Name the nearest multiple of 45 degrees, such as `superior-nasal`."""
    rounded_deg = round(bearing_deg / 45) * 45
    if rounded_deg % 90 == 0:
        return get_direction_name(rounded_deg, eye)
    first, second = (get_direction_name(rounded_deg + offset_deg, eye) for offset_deg in (45, -45))
    return f"{first}-{second}" if rounded_deg % 180 == 45 else f"{second}-{first}"


def get_horizontal_bearings(eye: Eye | None) -> tuple[int, int]:
    """Return the nasal and temporal bearings, or those of left and right if `eye` is None."""
    return (0, 180) if eye == "right" else (180, 0)
