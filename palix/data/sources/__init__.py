"""One reader per file format. Each gives a Source: a length and indexable rows."""

from palix.data.sources.base import Row, Source
from palix.data.sources.captions import Msvd, WidgetCaptions, Xm3600
from palix.data.sources.classes import CelebA, ClassFolders, ImageNet
from palix.data.sources.coco import CocoCaptions, CocoInstances, Lvis
from palix.data.sources.configurable import Records
from palix.data.sources.dialogues import Llava, PaliGemma
from palix.data.sources.documents import Funsd, Sroie
from palix.data.sources.flickr8k import Flickr8k
from palix.data.sources.holdout import Holdout
from palix.data.sources.hub import HubDataset
from palix.data.sources.manifests import Csv, JsonLines, JsonList, PlainText
from palix.data.sources.opening import open_source
from palix.data.sources.questions import Ai2d, ChartQa, NextQaOpenEnded, OkVqa, VqaRad
from palix.data.sources.samples import ImageFolder
from palix.data.sources.tables import InMemory, Parquet
from palix.data.sources.voc import PascalVoc
from palix.data.sources.webdataset import WebDatasetShard
from palix.data.sources.yolo import Yolo, YoloDataset

__all__ = [
    "Ai2d",
    "CelebA",
    "ChartQa",
    "ClassFolders",
    "CocoCaptions",
    "CocoInstances",
    "Csv",
    "Flickr8k",
    "Funsd",
    "Holdout",
    "HubDataset",
    "ImageFolder",
    "ImageNet",
    "InMemory",
    "JsonLines",
    "JsonList",
    "Llava",
    "Lvis",
    "Msvd",
    "NextQaOpenEnded",
    "OkVqa",
    "PaliGemma",
    "Parquet",
    "PascalVoc",
    "PlainText",
    "Records",
    "Row",
    "Source",
    "Sroie",
    "VqaRad",
    "WebDatasetShard",
    "WidgetCaptions",
    "Xm3600",
    "Yolo",
    "YoloDataset",
    "open_source",
]
