"""Question answering sets whose layout takes more than a mapping of fields, or that are known by name."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

from palix.data.sources.base import Row
from palix.data.sources.configurable import Records
from palix.data.sources.native import NativeSource, expecting, files_in, first_existing
from palix.data.sources.text import filled_lines, read_json
from palix.records import Box

VQA_RAD_FILE = "VQA_RAD Dataset Public.json"


class VqaRad(Records):
    """Radiology questions. The official split is by question, so its two sides share images."""

    def __init__(self, folder: str | Path, *, split: Literal["train", "test"] | None = None) -> None:
        phrase_types = {"train": ["freeform", "para"], "test": ["test_freeform", "test_para"]}
        as_named = ("question", "answer", "answer_type", "question_type", "image_organ")
        super().__init__(
            folder,
            file=VQA_RAD_FILE,
            columns={"id": "qid", "image": "VQA_RAD Image Folder/{image_name}"}
            | {name: name for name in as_named},
            keep={"phrase_type": phrase_types[split]} if split else None,
        )


class OkVqa(NativeSource):
    """OK-VQA, with its ten answers per question where those files are present.

    Otherwise the answers come from LXMERT's train.json or testdev.json: `answer` then lists the distinct
    ones, best first, and `answer_scores` maps each to its soft score.
    """

    def __init__(self, folder: str | Path, *, split: Literal["train", "val"]) -> None:
        super().__init__(folder)
        self.split = split

    def _rows(self) -> Iterator[Row]:
        coco = f"{self.split}2014"
        ten_answers = f"mscoco_{coco}_annotations.json"
        lxmert = "train.json" if self.split == "train" else "testdev.json"
        answers = first_existing(self.root, (ten_answers, lxmert), remedy="Add OK-VQA's annotations.")
        native = answers == ten_answers
        columns = {
            "id": "question_id",
            "image": f"{coco}/COCO_{coco}_{{image_id:0>12}}.jpg",
            "question": "question",
            "question_id": "question_id",
            "image_id": "image_id",
        }
        if native:
            columns |= {
                "answer": "answers.answer",
                "answer_type": "answer_type",
                "question_type": "question_type",
            }
        else:
            columns |= {"answer_scores": "label"}
        questions = Records(
            self.root,
            file=f"OpenEnded_mscoco_{coco}_questions.json",
            records="questions",
            join=answers,
            join_records="annotations" if native else None,
            join_on="question_id",
            columns=columns,
        )
        with expecting("a file of answers and their scores", self.root / answers):
            yield from questions if native else map(_with_ranked_answers, questions)


def _with_ranked_answers(row: Row) -> Row:
    scores = {answer: float(score) for answer, score in row["answer_scores"].items()}
    return {**row, "answer": sorted(scores, key=lambda answer: -scores[answer]), "answer_scores": scores}


class ChartQa(NativeSource):
    """ChartQA. The column `subset` says whether a person or a model wrote the question."""

    def __init__(
        self,
        folder: str | Path,
        *,
        split: Literal["train", "val", "test"],
        subset: Literal["human", "augmented"] | None = None,
    ) -> None:
        super().__init__(folder)
        self.split = split
        self.subset = subset

    def _rows(self) -> Iterator[Row]:
        for subset in [self.subset] if self.subset else ["human", "augmented"]:
            questions = Records(
                self.root / self.split,
                file=f"{self.split}_{subset}.json",
                columns={"image": "png/{imgname}", "question": "query", "answer": "label"},
            )
            yield from ({**row, "id": f"{subset}-{row['id']}", "subset": subset} for row in questions)


class Ai2d(NativeSource):
    """Multiple-choice questions on diagrams. `train` is every diagram not in ai2d_test_ids.csv.

    Some questions refer to letters that replace the diagram's own labels. Those come in `overlays`.
    """

    def __init__(self, folder: str | Path, *, split: Literal["train", "test"]) -> None:
        super().__init__(folder)
        self.split = split

    def _rows(self) -> Iterator[Row]:
        test_ids = {line for _, line in filled_lines(self.root / "ai2d_test_ids.csv")}
        for path in files_in(self.root / "questions", [".json"]):
            if (path.name.partition(".")[0] in test_ids) == (self.split == "test"):
                with expecting("a file of AI2D questions", path):
                    yield from self._questions(read_json(path))

    def _questions(self, diagram: Row) -> Iterator[Row]:
        for question, details in diagram["questions"].items():
            choices = [str(choice) for choice in details["answerTexts"]]
            yield {
                "id": str(details["questionId"]),
                "image": f"images/{diagram['imageName']}",
                "question": question,
                "choices": choices,
                "answer": choices[details["correctAnswer"]],
                "overlays": self._letters(diagram["imageName"]) if details["abcLabel"] else [],
            }

    def _letters(self, image_name: str) -> list[Box]:
        path = self.root / "annotations" / f"{image_name}.json"
        with expecting("a file of AI2D annotations", path):
            texts = read_json(path)["text"].values()
            return [
                Box(text["replacementText"], (*text["rectangle"][0], *text["rectangle"][1])) for text in texts
            ]


class NextQaOpenEnded(Records):
    """NExT-QA's open-ended questions. In the test split, `answer` holds the second reference too."""

    def __init__(
        self, folder: str | Path, *, split: Literal["train", "val", "test"], videos: str | Path = "videos"
    ) -> None:
        columns = {"id": "{video}_{qid}", "video_id": "video", "answer": ["answer"]}
        as_named = ("video", "question", "qid", "type")
        super().__init__(
            folder, file=f"{split}.csv", columns=columns | {name: name for name in as_named}, find_in=videos
        )
        self.split = split

    def _rows(self) -> Iterator[Row]:
        path = self.root / "add_reference_answer_test.json"
        second_answers: dict[str, Any] = read_json(path) if self.split == "test" else {}
        with expecting("a mapping of videos to questions to answers", path):
            for row in super()._rows():
                second = second_answers.get(row["video_id"], {}).get(row["qid"])
                yield row if second is None else {**row, "answer": [*row["answer"], str(second)]}
