"""One reader per file format. Each gives a Source: a length and indexable rows."""

from palix.data.sources.base import Row, Source
from palix.data.sources.captions import Msvd, WidgetCaptions, Xm3600
from palix.data.sources.classes import CelebA, ClassFolders, ImageNet
from palix.data.sources.coco import CocoCaptions, CocoInstances, Lvis
from palix.data.sources.configurable import Records
from palix.data.sources.documents import Funsd, Sroie
from palix.data.sources.flickr8k import Flickr8k
from palix.data.sources.holdout import Holdout
from palix.data.sources.manifests import Csv, JsonLines, JsonList, PlainText
from palix.data.sources.opening import open_source
from palix.data.sources.questions import Ai2d, ChartQa, NextQaOpenEnded, OkVqa, VqaRad
from palix.data.sources.tables import InMemory, Parquet
from palix.data.sources.voc import PascalVoc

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
    "ImageNet",
    "InMemory",
    "JsonLines",
    "JsonList",
    "Lvis",
    "Msvd",
    "NextQaOpenEnded",
    "OkVqa",
    "Parquet",
    "PascalVoc",
    "PlainText",
    "Records",
    "Row",
    "Source",
    "Sroie",
    "VqaRad",
    "WidgetCaptions",
    "Xm3600",
    "open_source",
]
