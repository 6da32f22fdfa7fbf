"""One objective per file. Each is a LightningDataModule that trains alone or joins a Mixture."""

from palix.data.task import Task
from palix.datamodules.captioning import Captioning
from palix.datamodules.classification import Classification
from palix.datamodules.counting import Counting
from palix.datamodules.detection import Detection
from palix.datamodules.episodic_captioning import EpisodicCaptioning
from palix.datamodules.episodic_vqa import EpisodicVQA
from palix.datamodules.image_tags import ImageTags
from palix.datamodules.masked_image import MaskedImage
from palix.datamodules.multilingual_captioning import MultilingualCaptioning
from palix.datamodules.multiple_choice import MultipleChoice
from palix.datamodules.object_vqa import ObjectVQA
from palix.datamodules.question_generation import QuestionGeneration
from palix.datamodules.screenshot_parsing import ScreenshotParsing
from palix.datamodules.span_corruption import SpanCorruption
from palix.datamodules.split_captioning import SplitCaptioning
from palix.datamodules.split_ocr import SplitOCR
from palix.datamodules.video_split_captioning import VideoSplitCaptioning
from palix.datamodules.vqa import VQA
from palix.records import Example

__all__ = [
    "VQA",
    "Captioning",
    "Classification",
    "Counting",
    "Detection",
    "EpisodicCaptioning",
    "EpisodicVQA",
    "Example",
    "ImageTags",
    "MaskedImage",
    "MultilingualCaptioning",
    "MultipleChoice",
    "ObjectVQA",
    "QuestionGeneration",
    "ScreenshotParsing",
    "SpanCorruption",
    "SplitCaptioning",
    "SplitOCR",
    "Task",
    "VideoSplitCaptioning",
]
