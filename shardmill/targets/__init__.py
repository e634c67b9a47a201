"""What a record says about its picture. A new kind is a module here, and an entry in TARGETS."""

from shardmill.targets.base import Target
from shardmill.targets.single_class import SingleClass

__all__ = ["TARGETS", "Target"]

TARGETS: dict[str, Target] = {target.name: target for target in (SingleClass(),)}
