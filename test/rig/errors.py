"""The rig's one kind of failure."""


class RigError(Exception):
    """Something could not be set up. The text says what, and is fit to show as it is."""
