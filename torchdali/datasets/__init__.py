"""Datasets of image files."""

from torchdali.datasets._folders import ImageFolder, ImageList

__all__ = ["ImageFolder", "ImageList"]
