"""Which module a node came from."""

import re

from torch.fx import Node

# Dynamo spells a module's path as the expression that reaches it from a local or global variable.
_ROOT = re.compile(r"^(?:getattr\()*[LG]\['(?:self|fn|args)'\](?:\[0\])?")
_NAME = re.compile(r"\w+")
_SYNTAX = {"L", "G", "getattr", "_modules", "_orig_mod"}
_IN_DICT = re.compile(r"\.__dict__\['(\w+)'\]")


def _without_wrappers(expression: str) -> str:
    """Dynamo may reach a module through a `__dict__`, or the `forward` that `optimize` gave it."""
    return _IN_DICT.sub(r".\1", expression).replace(".forward._reference()", "")


def module_expression(node: Node) -> str:
    """A module that is a global, such as a wrapped function, counts as a part of its caller."""
    stack = [expression for expression, _ in (node.meta.get("nn_module_stack") or {}).values()]
    own = [expression for expression in stack if "G['__import_" not in expression]
    return str((own or stack or [""])[-1])


def module_path(node: Node) -> str:
    """Such as "encoder.layer.0", or "" in the outermost module."""
    expression = module_expression(node)
    return ".".join(
        n for n in _NAME.findall(_ROOT.sub("", _without_wrappers(expression))) if n not in _SYNTAX
    )
