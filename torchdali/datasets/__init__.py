"""Datasets of images and of video clips."""

from torchdali.datasets._batch_sampler import VideoBatchSampler
from torchdali.datasets._coco import CocoDetection
from torchdali.datasets._folders import ImageFolder, ImageList
from torchdali.datasets._frame_folder import FrameFolder
from torchdali.datasets._scores import average_scores, stitch_scores
from torchdali.datasets._shards.caffe import Lmdb
from torchdali.datasets._shards.tfrecords import TFRecords
from torchdali.datasets._shards.webdataset import WebDataset
from torchdali.datasets._video_folder import VideoFolder

__all__ = [
    "CocoDetection",
    "FrameFolder",
    "ImageFolder",
    "ImageList",
    "Lmdb",
    "TFRecords",
    "VideoBatchSampler",
    "VideoFolder",
    "WebDataset",
    "average_scores",
    "stitch_scores",
]
