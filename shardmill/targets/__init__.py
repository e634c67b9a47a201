"""What a record says about its image. A new kind is a module here, and an entry in TARGETS."""

from shardmill.targets.annotated import AnnotatedTarget
from shardmill.targets.base import Target
from shardmill.targets.boxes import Boxes
from shardmill.targets.mask import Mask
from shardmill.targets.number import Number
from shardmill.targets.single_class import SingleClass
from shardmill.targets.tags import Tags

__all__ = ["TARGETS", "AnnotatedTarget", "Target"]

TARGETS: dict[str, Target] = {target.name: target for target in (SingleClass(), Tags(), Number(), Boxes(), Mask())}
