"""Decoding and scoring boxes and masks, and moving them with their pictures. No model is trained here."""

import contextlib
import io

import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from shardmill import ShardmillError, overlays
from shardmill.images import pictures
from shardmill.images.geometry import Geometry
from shardmill.images.shapes import Shape
from shardmill.targets import decoding, mask
from shardmill.targets.base import Decoding
from shardmill.targets.boxes import Box
from shardmill.targets.decoding import Detections
from trainer.models.recipe import Recipe, Task
from trainer.objectives import OBJECTIVES, segmentation_head
from trainer.objectives.head import Calibration
from trainer.objectives.scoring import Predicted, Truth
from trainer.options import TrainOptions
from trainer.serving import final_boxes
from trainer.statistics import average_precision
from trainer.statistics.average_precision import Objects
from trainer.training import augment


def random_image(random):
    """Class 3 has detections and no objects, and class 4 has objects and no detections."""
    count = random.choice([0, 1, 8, 30])
    starts = random.uniform(0, 80, (count, 2))
    corners = np.hstack([starts, starts + random.uniform(5, 40, (count, 2))])
    truth = Objects(corners, random.choice([0, 1, 2, 4], count), random.random(count) < 0.15)
    copies = random.integers(0, count, random.choice([0, 20, 400])) if count else np.zeros(0, int)
    found = np.vstack([corners[copies] + random.uniform(-2.4, 2.4, (len(copies), 4)), [[0, 0, 9, 9]]])
    classes = np.append(np.where(random.random(len(copies)) < 0.8, truth.classes[copies].clip(0, 3), 0), 1)
    return Detections(found, classes, -np.sort(-random.random(len(found)).round(2))), truth


def by_pycocotools(images):
    def rows(number, corners, classes):
        sized = (np.r_[box[:2], box[2:] - box[:2]].tolist() for box in corners)
        return [
            {"image_id": number, "bbox": box, "category_id": int(one)} for box, one in zip(sized, classes, strict=True)
        ]

    true, found = [], []
    for number, (detections, truth) in enumerate(images):
        own = zip(rows(number, *truth[:2]), truth.is_crowd, strict=True)
        true += [row | {"iscrowd": int(is_crowd), "area": 1} for row, is_crowd in own]
        found += [
            row | {"score": score} for row, score in zip(rows(number, *detections[:2]), detections.scores, strict=True)
        ]
    with contextlib.redirect_stdout(io.StringIO()):
        coco = COCO()
        coco.dataset = {
            "info": {},
            "images": [{"id": n} for n in range(len(images))],
            "categories": [{"id": n} for n in range(5)],
        }
        coco.dataset["annotations"] = [row | {"id": number} for number, row in enumerate(true, 1)]
        coco.createIndex()
        evaluation = COCOeval(coco, coco.loadRes(found), "bbox")
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    return evaluation.stats[:2]


@pytest.mark.parametrize("seed", range(4))
def test_the_average_precision_is_that_of_pycocotools(seed):
    random = np.random.default_rng(seed)
    images = [random_image(random) for _ in range(15)]
    ours = np.array(list(average_precision.by_class([average_precision.match(*image) for image in images]).values()))
    assert [ours.mean(), ours[:, 0].mean()] == pytest.approx(by_pycocotools(images), abs=1e-6)


def test_boxes_return_through_two_paddings_and_overlaps_are_suppressed():
    region = Geometry(6, (400, 200), (100, 100), "pad").region.inside(Geometry(1, (100, 100), (200, 100), "pad").region)
    box = [0.25, 0.25, 0.5, 0.5]
    outputs = np.array([[[*box, 0.9, 0.6], [*np.add(box, 0.01), 0.8, 0.0], [0, 0, 0.2, 0.2, 0.7, 0]]])
    found = decoding.detections(outputs, region)
    moved = np.array([8, 4, 8, 4]) * 0.8**2 / (0.8**2 + 0.9**2)  # The suppressed box has a vote.
    assert found.classes.tolist() == [0, 1]
    assert found.corners == pytest.approx(np.array([moved + [0, 0, 200, 100], [0, 0, 200, 100]]))


@pytest.mark.parametrize(
    ("fit", "expected"), [("pad", [0] * 20 + [1] * 20), ("crop", [255] * 10 + [0] * 10 + [1] * 10 + [255] * 10)]
)
def test_a_mask_returns_to_the_size_of_its_original(fit, expected):
    probabilities = np.eye(2, dtype=np.float32)[np.indices((8, 8))[1] // 4]
    ids = decoding.mask(probabilities, Geometry(1, (40, 20), (16, 16), fit).region)
    assert ids.shape == (20, 40) and (ids == expected).all()


@pytest.mark.parametrize("size", [(480, 320), (320, 480), (100, 93), (64, 32), (64, 28), (61, 64)])
@pytest.mark.parametrize("is_stored_with_padding", [False, True])
def test_what_a_segmenter_says_of_the_padding_changes_no_answer(size, is_stored_with_padding):
    objective, input_size = OBJECTIVES["mask"](["road", "crack"]), (64, 64)
    geometry = Geometry(1, size, input_size if is_stored_with_padding else size, "pad")
    stored = mask._placed(np.zeros(size[::-1], np.uint8), geometry)
    features = {mask.FEATURE: [pictures.encode(stored[..., None], "png")]}
    features |= {"image/width": [geometry.size[0]], "image/height": [geometry.size[1]]}
    centres = segmentation_head.at_centres(64, 16)
    is_learnt = objective.training_targets([features], input_size, "pad")[0][centres][:, centres] != decoding.IGNORE
    outputs = np.where(is_learnt[..., None], np.float32([0.6, 0.4]), np.float32([0, 1]))
    truth = Truth(features, ["road", "crack"], geometry, Geometry(1, geometry.size, input_size, "pad").region)
    answers, _ = objective.judge(outputs[None], iter([truth]))
    assert not is_learnt.all() and objective.metrics(Predicted(None, answers, None, False)).pixel_accuracy == 1
    answer = objective.target.prediction(outputs, Decoding(["road", "crack"], [], 1, truth.original_region))
    assert (answer["classes"], answer["probability"]) == (["road"], pytest.approx(0.6))


def test_a_picture_thinner_than_a_cell_gets_a_mask():
    ids = decoding.mask(np.tile(np.float32([0, 1]), (4, 4, 1)), Geometry(1, (900, 2), (64, 64), "pad").region)
    assert ids.shape == (2, 900) and (ids == 1).all()


def test_ignored_pixels_count_for_nothing_and_classes_go_by_name():
    objective, geometry = OBJECTIVES["mask"](["sky", "road", "never"]), Geometry(1, (4, 1), (4, 1), "pad")
    features = {mask.FEATURE: [pictures.encode(np.array([[[1], [1], [0], [255]]], np.uint8), "png")]}
    outputs = np.eye(3, dtype=np.float32)[np.array([[[0, 1, 1, 2]]])]
    answers, _ = objective.judge(outputs, iter([Truth(features, ["road", "sky"], geometry, geometry.region)]))
    metrics = objective.metrics(Predicted(None, answers, None, False))
    assert objective.value(None, answers) == 0.5 and metrics.pixel_accuracy == pytest.approx(2 / 3)
    assert (metrics.per_class["never"].iou, metrics.per_class["never"].false) == (None, 0)


@pytest.mark.parametrize("target", ["boxes", "mask"])
def test_augmentation_moves_the_targets_with_their_pictures(target):
    image = np.zeros((1, 40, 64, 1), np.float32)
    image[:, 12:20, 16:40] = 1
    targets = (
        image[..., 0] if target == "mask" else np.array([[[16 / 64, 12 / 40, 40 / 64, 20 / 40, 1, 0]]], np.float32)
    )
    task = Task(Shape(40, 64, 1), 2, 30, objective=OBJECTIVES[target](["a", "b"]))
    recipe = Recipe.resolve(task, TrainOptions(augment="flip", steps=99), batch_size=30, learning_rate=1)
    batch = image.repeat(30, 0), targets.repeat(30, 0)
    images, moved = map(np.array, augment.augmented(*batch, augment.augmentations(recipe, range(1))[0], recipe))
    assert len({one.tobytes() for one in images}) > 20
    for one, own in zip(images[..., 0], moved, strict=True):
        rows, columns = np.nonzero(one)
        if target == "mask":
            assert np.array_equal(own == 1, one == 1)
        else:
            assert own[0, :4] * (64, 40, 64, 40) == pytest.approx(
                [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
            )
    assert target == "boxes" or (moved == 255).any()


def test_an_audit_finds_a_missing_box_and_a_wrong_class():
    objective, boxes = OBJECTIVES["boxes"](["cat", "dog"]), [[0, 0, 0.4, 0.4], [0.5, 0.5, 0.9, 0.9]]
    outputs = np.array([[[*boxes[0], 0.9, 0.02], [*boxes[1], 0.02, 0.8]]])

    def finding(*classes):
        return objective.dispute(
            np.array([[*box, one, 0] for box, one in zip(boxes, classes, strict=True)]), outputs
        ).finding

    assert [finding(1, 2), finding(1, 0), finding(2, 2)] == [
        "",
        "a missing box of dog",
        "a box of dog that looks like cat",
    ]


def test_an_audit_finds_a_patch_that_disagrees_and_not_an_edge():
    objective, ids = OBJECTIVES["mask"](["sky", "road"]), np.indices((32, 32))[0] // 16
    outputs, patched = np.eye(2)[ids], ids.copy()
    patched[2:12, 2:12] = 1
    assert objective.dispute(np.roll(ids, 1, axis=0), outputs).finding == ""
    assert objective.dispute(patched, outputs).finding == "a patch of road that looks like sky"


def test_an_audit_finds_a_thin_object_that_the_mask_lacks():
    objective, crack = OBJECTIVES["mask"](["road", "crack"]), np.eye(32, dtype=int)
    assert objective.dispute(np.roll(crack, 1, axis=0), np.eye(2)[crack]).finding == ""
    assert objective.dispute(0 * crack, np.eye(2)[crack]).finding == "a patch of road that looks like crack"


def test_one_wild_number_does_not_set_the_scale():
    labels = pa.chunked_array([["0", "1", "2", "3"] * 10 + ["1e9"]])
    assert OBJECTIVES["number"]().fitted_to(labels).std == pytest.approx(1.118, abs=0.01)


@pytest.mark.parametrize(
    ("target", "true", "useless", "useful"),
    [
        ("class", [0, 0, 1, 1], [[0, 1], [1, 1], [0, 1], [1, 1]], [[0, 1], [0, 1], [1, 1], [1, 1]]),
        ("tags", [[1, 0], [0, 1]], [[0.6, 0.1], [0.7, 0.2]], [[0.9, 0.1], [0.1, 0.9]]),
        ("number", [0, 1, 2, 3], [2e7, 2e7 + 9, 2e7, 2e7], [0, 1, 2, 2]),
    ],
)
def test_a_model_that_has_learnt_nothing_is_told_so(target, true, useless, useful):
    objective = OBJECTIVES[target](["a", "b"], Calibration(training_mean=2.4e7))
    assert objective.failure(np.array(true), np.array(useless))
    assert objective.failure(np.array(true), np.array(useful)) is None


def test_each_class_has_a_colour_of_its_own_and_a_name_stays_text():
    colours = np.array([overlays.colour(number) for number in range(15)])
    assert np.sort(np.abs(colours[:, None] - colours).sum(axis=2), axis=1)[:, 1].min() > 50
    drawn = overlays.thumbnail(np.zeros((9, 9, 3), np.uint8), [Box("<b>&", 0, 0, 1, 1)], ["<b>&"])
    assert "%26lt;b%26gt;%26amp;" in drawn


def test_the_graph_suppresses_boxes_as_numpy_does():
    random = np.random.default_rng(0)
    centres, reach = random.uniform(-0.1, 1.1, (3, 40, 40, 2)), random.uniform(0.01, 0.1, (3, 40, 40, 2))
    scores = random.random((3, 40, 40, 3)) * np.array([1, 0.52, 0.1])[:, None, None, None]
    grids = np.concatenate([centres - reach, centres + reach, scores], axis=3).astype(np.float32)
    found = {name: one.numpy() for name, one in final_boxes.of(tf.constant(grids), 0.5).items()}
    final_boxes.check(grids, found, 0.5)
    many, some, none = (found["scores"] > 0).sum(axis=1)
    assert many == 300 > some > none == 0
    with pytest.raises(ShardmillError, match="do not follow"):
        final_boxes.check(grids, found | {"boxes": found["boxes"] + 0.02}, 0.5)
