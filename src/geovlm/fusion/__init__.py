"""How geometry features enter a language model."""

from typing import Annotated

from pydantic import Field

from geovlm.fusion.base import Fusion, Geometry, merge_blocks
from geovlm.fusion.channel import ChannelConfig
from geovlm.fusion.guide import GuideConfig

FusionConfig = Annotated[GuideConfig | ChannelConfig, Field(discriminator="kind")]

__all__ = ["ChannelConfig", "Fusion", "FusionConfig", "Geometry", "GuideConfig", "merge_blocks"]
