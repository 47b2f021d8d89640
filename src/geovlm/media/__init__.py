"""Videos, photos, folders, PIL images and arrays, as upright RGB frames."""

from geovlm.media.frames import DEFAULT_FRAMES, MAX_FRAMES, Footage, Frame, Media, read_frames, shrunk
from geovlm.media.sampling import Sampling

__all__ = ["DEFAULT_FRAMES", "MAX_FRAMES", "Footage", "Frame", "Media", "Sampling", "read_frames", "shrunk"]
