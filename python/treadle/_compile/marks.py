"""What a joint graph knows of a node, for its copies in the forward and the backward graph."""

from torch.fx import Node

TRAINED = "treadle_trained"  # An input that needs a gradient.
IMAGE = "treadle_image"  # Treadle keeps it channels last, whatever its traced strides.


def is_trained(node: Node) -> bool:
    return TRAINED in node.meta


def is_image(node: Node) -> bool:
    return IMAGE in node.meta
