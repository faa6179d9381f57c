"""Nested settings."""


def flatten(tree: object, prefix: tuple[str, ...] = ()) -> dict[str, object]:
    """Nested dictionaries as one, with dotted keys."""
    if not isinstance(tree, dict):
        return {".".join(prefix): tree}
    return {key: leaf for name in tree for key, leaf in flatten(tree[name], (*prefix, str(name))).items()}
