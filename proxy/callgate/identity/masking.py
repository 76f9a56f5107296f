"""Masks keys in text. The code lives one layer down, where the activity log can use it too."""

from callgate.state.masking import mask_keys

__all__ = ["mask_keys"]
