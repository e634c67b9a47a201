"""Boxes and masks as labelling tools save them, and what is assumed or asked where their files do not say."""

import collections
import io
import itertools
import json
import shutil

import annotated
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from annotated import HEIGHT, NAMES, WIDTH, assert_all_fit, assert_boxes_fit, fitted, objects, scene, voc, voc_file
from helpers import build, encoded, listed, noise, offers, put, rejects, splits
from PIL import Image, ImageDraw
from pycocotools import mask as coco_masks
from pycocotools.coco import COCO

from beam_pipeline import cli
from beam_pipeline.sources.read.annotations import labelme as labelme_files
from beam_pipeline.sources.read.annotations.mask_coding import MaskCoding
from shardmill import ShardmillError
from shardmill.errors import Rejected
from shardmill.format import examples, tfrecord

NUMBERS = range(10)
IDS = ["1", "2", "3"]


def corners(left, top, right, bottom):
    return [[left, top], [right, top], [right, bottom], [left, bottom]]


def sized(left, top, right, bottom):
    return [left, top, right - left, bottom - top]


def scenes(root):
    return [scene(root / f"images/{number}.jpg", number) for number in NUMBERS]


def ids_of(number):
    ids = np.zeros((HEIGHT, WIDTH), np.uint8)
    for name, left, top, right, bottom in objects(number):
        ids[top:bottom, left:right] = NAMES.index(name) + 1
    return ids


def labelme(root):
    for number, image in enumerate(scenes(root)):
        shapes = [{"label": "tip", "points": [[1, 1]], "shape_type": "point"}] + [
            {
                "label": name,
                "points": corners(*box)[:: 1 + number % 2],
                "shape_type": ["polygon", "rectangle"][number % 2],
            }
            for name, *box in objects(number)
        ]
        about = {"shapes": shapes, "imagePath": image.name, "imageWidth": WIDTH, "imageHeight": HEIGHT}
        put(image.with_suffix(".json"), "\ufeff" + json.dumps(about))
    return root


def cvat(root):
    def shape(number, name, a, b, c, d):
        if number % 2:
            return f'<polygon label="{name}" points="{a},{b};{c},{b};{c},{d};{a},{d}"/>'
        x, y, width, height = (a + c) / 2, (b + d) / 2, (d - b) / 2, (c - a) / 2
        sides = f'xtl="{x - width}" ytl="{y - height}" xbr="{x + width}" ybr="{y + height}"'
        return f'<box label="{name}" rotation="90" {sides}/>'

    images = (
        f'<image name="{n}.jpg" width="{WIDTH}" height="{HEIGHT}">'
        f"{''.join(shape(n, *one) for one in objects(n))}</image>"
        for n, _ in enumerate(scenes(root))
    )
    return put(root / "annotations.xml", f"<annotations>{''.join(images)}</annotations>").parent


def changed_coco(root, change):
    document = json.loads((annotated.coco(root) / "instances.json").read_text())
    boxes = (box for number in NUMBERS for _, *box in objects(number))
    for number, (one, box) in enumerate(zip(document["annotations"], boxes, strict=True)):
        one.update({"bbox": sized(*box)} | change(number, box))
    return put(root / "instances.json", json.dumps(document)).parent


def coco_outlines(root):
    def outline(number, box):
        polygon = [sum(corners(*box), [])]
        runs = coco_masks.frPyObjects(polygon, HEIGHT, WIDTH)[0]
        inside = np.zeros((WIDTH, HEIGHT), bool)
        inside[box[0] : box[2], box[1] : box[3]] = True
        counts = np.diff([0, *np.flatnonzero(np.diff(inside.ravel())) + 1, inside.size]).tolist()
        forms = [polygon, runs | {"counts": runs["counts"].decode()}, runs | {"counts": counts}]
        return {"segmentation": forms[number % 3], "area": float("nan")}

    return changed_coco(root, outline)


def coco_turned(root):
    def turned(_, box):
        left, top, width, height = sized(*box)
        return {
            "bbox": [left + (width - height) / 2, top + (height - width) / 2, height, width],
            "attributes": {"rotation": 270},
        }

    return changed_coco(root, turned)


def yolo_polygons(root):
    annotated.yolo(root)
    for number in NUMBERS:
        points = {name: np.ravel(np.divide(corners(*box), (WIDTH, HEIGHT))) for name, *box in objects(number)}
        put(
            root / f"labels/{number}.txt",
            "\n".join(f"{NAMES.index(n)} {' '.join(map(str, points[n]))}" for n in points),
        )
    return root


def hub_objects(number, classes=NAMES):
    found = objects(number)
    return {"bbox": [sized(*box[1:]) for box in found], "category": [classes[NAMES.index(box[0])] for box in found]}


def metadata(root):
    rows = ({"file_name": f"images/{n}.jpg", "objects": hub_objects(n)} for n, _ in enumerate(scenes(root)))
    return put(root / "metadata.jsonl", "\n".join(map(json.dumps, rows))).parent


def metadata_of_masks(root):
    rows = [{"file_name": f"images/{n}.jpg", "label": f"b/m{9 - n}.png"} for n, _ in enumerate(scenes(root))]
    for number, row in enumerate(rows):
        put(root / row["label"], ids_of(number))
    return put(root / "metadata.jsonl", "\n".join(map(json.dumps, rows))).parent


def parquet(root, name, cell, features, numbers=NUMBERS, file="train-00000-of-00001.parquet"):
    files = [scene(root.parent / "scene.jpg", number).read_bytes() for number in numbers]
    rows = [
        {"image": {"bytes": data, "path": None}, name: cell(n), "site": f"s{n % 5}"}
        for n, data in zip(numbers, files, strict=True)
    ]
    stream, about = io.BytesIO(), {"huggingface": json.dumps({"info": {"features": features}})}
    pq.write_table(pa.Table.from_pylist(rows).replace_schema_metadata(about), stream)
    put(root / "data" / file, stream.getvalue())
    return root


def parquet_of_boxes(root, **where):
    features = {"objects": {"feature": {"category": {"names": NAMES}}}}
    return parquet(root, "objects", lambda number: hub_objects(number, range(3)), features, **where)


def parquet_of_masks(root):
    put(root / "id2label.json", json.dumps(dict(enumerate(["sky", *NAMES]))))
    return parquet(root, "annotation", lambda number: {"bytes": encoded(ids_of(number)), "path": None}, {})


def object_detection_api(root):
    found = list(map(objects, NUMBERS))
    features = {
        "image/encoded": pa.array(
            [scene(root.parent / "scene.jpg", n).read_bytes() for n in NUMBERS], pa.large_binary()
        ),
        "image/object/class/label": pa.array(
            [[NAMES.index(b[0]) + 1 for b in one] for one in found], pa.large_list(pa.int64())
        ),
    }
    for place, side in enumerate(("xmin", "ymin", "xmax", "ymax")):
        shares = [[box[place + 1] / (WIDTH, HEIGHT)[place % 2] for box in one] for one in found]
        features[f"image/object/bbox/{side}"] = pa.array(shares, pa.large_list(pa.float32()))
    stream = io.BytesIO()
    tfrecord.write(stream, [examples.encode(features, [], [])], "none")
    put(
        root / "label_map.pbtxt",
        "".join(f"item {{\n id: {n}\n name: '{name}'\n}}\n" for n, name in enumerate(NAMES, 1)),
    )
    return put(root / "train.record", stream.getvalue()).parent


def european_table(root):
    lines = [
        ";".join([f"{n}.jpg", name, *(f"{side},25" for side in box)]) for n in NUMBERS for name, *box in objects(n)
    ]
    return put(
        annotated.box_table(root) / "boxes.csv", "\r\n".join(["filename;class;xmin;ymin;xmax;ymax", *lines])
    ).parent


def voc_with_deleted_objects(root):
    for number in NUMBERS:
        text = (voc(root, [number]) / f"Annotations/{number}.xml").read_text()
        gone = "<object><name>green</name><deleted>1</deleted></object></annotation>"
        put(root / f"Annotations/{number}.xml", text.replace("</annotation>", gone))
    return root


def coco_in_shares(root):
    return changed_coco(root, lambda _, box: {"bbox": np.divide(sized(*box), (WIDTH, HEIGHT) * 2).tolist()})


def voc_named_after_the_whole_file(root):
    for file in list((voc(root) / "Annotations").iterdir()):
        file.rename(file.with_suffix(".jpg.xml"))
    return root


def table_with_an_unusual_column_of_images(root):
    table = annotated.box_table(root) / "boxes.csv"
    return put(table, table.read_text().replace("filename", "patientId")).parent


OF_BOXES = [labelme, cvat, coco_outlines, coco_turned, coco_in_shares, yolo_polygons, metadata, parquet_of_boxes]
OF_BOXES += [object_detection_api, european_table, voc_with_deleted_objects]
OF_BOXES += [voc_named_after_the_whole_file, table_with_an_unusual_column_of_images]


@pytest.mark.parametrize("make", OF_BOXES)
def test_boxes_are_read_with_no_flag(src, tmp_path, make):
    request, found = fitted(make(src), tmp_path)
    assert_all_fit(found)
    assert request.source.target.name == "boxes" and "EXIF" in request.notes[0]


@pytest.mark.parametrize("make", [labelme, cvat, coco_outlines, yolo_polygons])
@pytest.mark.parametrize("is_packed", [False, True])
def test_outlines_are_drawn_on_a_background(src, tmp_path, make, is_packed):
    data = shutil.make_archive(src, "zip", make(src)) if is_packed else make(src)
    request, found = fitted(data, tmp_path, target="mask")
    assert_all_fit(found)
    assert request.source.inputs[""].class_list[0] == "background" and "tip" not in request.source.inputs[""].class_list
    assert np.array_equal(found["images/6.jpg"].found["background"], ids_of(6) == 0)


@pytest.mark.parametrize(("make", "names"), [(metadata_of_masks, IDS), (parquet_of_masks, NAMES)])
def test_the_masks_of_hugging_face(src, tmp_path, make, names):
    assert_all_fit(fitted(make(src), tmp_path)[1], names)


def test_boxes_in_shards_go_through_nights_with_groups_and_corrections(src, out, tmp_path):
    build(parquet_of_boxes(src), out, size=100, group="site")
    before = splits(out)
    parquet_of_boxes(src, numbers=range(10, 15), file="train-00001-of-00002.parquet")
    corrections = put(tmp_path / "fix.csv", "label,action,new_label\nred,relabel,rose")
    manifest = build(src, out, size=100, corrections=corrections)
    assert (manifest.records, sum(manifest.groups.values())) == (15, 5) and before.items() < splits(out).items()
    assert_boxes_fit(out, {"red": "rose"})
    assert build(out, tmp_path / "copy").histograms["objects"] == manifest.histograms["objects"]


def test_drawn_masks_keep_their_ids_when_a_class_arrives(src, out):
    first = build(labelme(src), out, target="mask").labels
    put(src / "images/0.json", (src / "images/0.json").read_text().replace('"red"', '"amber"'))
    assert build(src, out).labels == [*first, "amber"]


def test_a_group_of_objects_is_a_crowd(src, tmp_path):
    put(src / "boxes.csv", "ImageID,LabelName,XMin,XMax,YMin,YMax,IsGroupOf\n0,a,.1,.2,.1,.2,1\n0,a,.3,.4,.3,.4,0")
    scene(src / "0.jpg", 0)
    request, (row,) = listed(src, tmp_path)
    (annotation,) = request.source.annotations(pa.Table.from_pylist([row]))
    assert [box.is_crowd for box in annotation.boxes] == [True, False]


@pytest.mark.parametrize("size", ["1e30", "Infinity"])
def test_an_impossible_size_rejects_that_image_alone(src, tmp_path, size):
    text = (annotated.coco(src / "coco") / "instances.json").read_text()
    put(src / "coco/instances.json", text.replace(f'"width": {WIDTH}', f'"width": {size}', 1))
    rows = (
        f"{n}.jpg,{size if n == 0 else WIDTH},{HEIGHT},{','.join(map(str, box))}" for n in NUMBERS for box in objects(n)
    )
    put(
        annotated.box_table(src / "table") / "boxes.csv",
        "\n".join(["filename,width,height,class,xmin,ymin,xmax,ymax", *rows]),
    )
    for folder in ("coco", "table"):
        _, found = fitted(src / folder, tmp_path)
        assert "no image has" in found.pop("images/0.jpg")
        assert_all_fit(found, count=9)


def table_of_centres(root):
    rows = (
        f"{n}.jpg,{name},{(a + c) / 2},{(b + d) / 2},{c - a},{d - b}"
        for n in NUMBERS
        for name, a, b, c, d in objects(n)
    )
    return put(annotated.box_table(root) / "boxes.csv", "\n".join(["image,class,x,y,w,h", *rows])).parent


def coco_of_corners(root):
    return changed_coco(root, lambda _, box: {"bbox": box})


def keypoints(root):
    annotated.yolo(root)
    for file in (root / "labels").iterdir():
        put(file, "\n".join(f"{line} {' '.join(line.split()[1:3] * 3)}" for line in file.read_text().splitlines()))
    return root


def grey_levels(root):
    return annotated.masks(root, paint={"red": 85, "green": 170, "blue": 255}.get)


def two_kinds_of_mask(root):
    for part, numbers in (("train", range(7)), ("val", range(7, 10))):
        annotated.masks(root / part, numbers, name="gt/{}_gt_a.png")
        annotated.masks(root / part, numbers, lambda _: 1, name="gt/{}_gt_b.png")
        annotated.masks(root / part, numbers, lambda _: 9, name="gt/{}_gt_instances.png")
    return root


def one_box_for_each_image(root):
    rows = (",".join(map(str, (f"{n}.jpg", *objects(n)[0]))) for n in (0, 1, 3, 7, 8, 10, 14, 15, 17, 21))
    for row in (rows := list(rows)):
        scene(root / "images" / row.partition(",")[0], int(row.partition(".")[0]))
    return put(root / "boxes.csv", "\n".join(["filename,class,xmin,ymin,xmax,ymax", *rows])).parent


def boxes_in_class_folders(root):
    for number in NUMBERS:
        voc_file(
            scene(root / f"{['north', 'south'][number % 2]}/{number}.jpg", number).with_suffix(".xml"), objects(number)
        )
    return root


def with_namesakes(root, folder, photos="images"):
    """Beside the photos lies a folder of other pictures with the same names."""
    (root / "images").rename(root / photos)
    for number in NUMBERS:
        scene(root / f"{folder}/{number}.jpg", number + 1)
    return root


def voc_beside_images(root):
    (voc(root) / "JPEGImages").rename(root / "images")
    return root


WITH_SIDECARS = [(voc_beside_images, NAMES), (annotated.yolo, NAMES), (annotated.masks, IDS)]


@pytest.mark.parametrize(("make", "names"), WITH_SIDECARS)
@pytest.mark.parametrize("folder", ["BoxVisualization", "depth", "a_test"])
def test_photos_are_preferred_to_other_pictures_of_the_same_names(src, tmp_path, make, names, folder):
    assert_all_fit(fitted(with_namesakes(make(src), folder, "JPEGImages"), tmp_path)[1], names)


@pytest.mark.parametrize(("make", "names"), WITH_SIDECARS)
def test_two_folders_that_could_be_the_photos_stop_the_build(src, tmp_path, make, names):
    target = "mask" if names is IDS else "boxes"
    with pytest.raises(ShardmillError, match="several folders: infrared, visible") as error:
        listed(with_namesakes(make(src), "infrared", "visible"), tmp_path, target=target)
    assert [flags for flags, _ in offers(error.value)] == [
        f"--image_root={src}/{one}" for one in ("infrared", "visible")
    ]
    assert_all_fit(fitted(src, tmp_path, image_root=str(src / "visible"), target=target)[1], names)


def test_a_later_build_keeps_to_its_photos_when_namesakes_arrive(src, out):
    (annotated.yolo(src) / "images").rename(src / "visible")
    first = build(src, out)
    for number in NUMBERS:
        scene(src / f"images/{number}.jpg", number + 1)
    assert build(src, out).fingerprint == first.fingerprint


def test_class_folders_that_number_their_files_alike_keep_their_own_boxes(src, tmp_path):
    for place, number in itertools.product(range(3), NUMBERS):
        image = scene(src / f"{['north', 'south', 'west'][place]}/{number}.jpg", number + place)
        voc_file(image.with_suffix(".xml"), objects(number + place))
    assert_all_fit(fitted(src, tmp_path, target="boxes")[1], count=30)


def photos_and_masks(root, photo, mask):
    for number in NUMBERS:
        scene(root / photo.format(number), number)
        put(root / mask.format(number), ids_of(number))
    return root


@pytest.mark.parametrize(
    ("photo", "mask"),
    [
        ("{}.jpg", "{}.png"),
        ("image_{}.jpg", "mask_{}.png"),
        ("images/day/img{}.jpg", "masks/day/mask{}.png"),
        ("images/{}.jpg", "out/seg_{}.png"),
        ("img/{}.jpg", "lab/{}.png"),
        ("{}.jpg", "{}_bw.png"),
    ],
)
def test_masks_are_paired_by_a_beginning_an_extension_or_their_pixels(src, tmp_path, photo, mask):
    assert_all_fit(fitted(photos_and_masks(src, photo, mask), tmp_path)[1], IDS)


@pytest.mark.parametrize(
    ("photo", "mask"),
    [
        ("input/{}.jpg", "output/{}_out.png"),
        ("{0}/a/{0}.jpg", "{0}/lesion/{0}.png"),
        ("case{}/image.jpg", "case{}/mask.png"),
    ],
)
def test_masks_that_could_pass_for_a_class_stop_the_build(src, tmp_path, photo, mask):
    with pytest.raises(ShardmillError, match="--target=mask"):
        listed(photos_and_masks(src, photo, mask), tmp_path)
    assert_all_fit(fitted(src, tmp_path, target="mask")[1], IDS)


@pytest.mark.parametrize("quality", [60, 95])
@pytest.mark.parametrize("mask", ["output/{}.jpg", "output/{}_out.jpg"])
def test_jpeg_masks_that_could_pass_for_a_class_stop_the_build(src, tmp_path, mask, quality):
    for number in NUMBERS:
        scene(src / f"input/{number}.jpg", number)
        put(src / mask.format(number), encoded(ids_of(number) > 0, "JPEG", quality=quality))
    with pytest.raises(ShardmillError, match="(?s)--target=mask.*--target=class"):
        listed(src, tmp_path)
    assert [row["source"][:6] for row in listed(src, tmp_path, target="mask")[1]] == ["input/"] * 10
    assert len(listed(src, tmp_path, target="class")[1]) == 20


def test_dark_photos_that_are_numbered_as_bright_ones_are_a_class(src, tmp_path):
    for number in NUMBERS:
        put(src / f"day/{number}.jpg", noise(number, 64, 64))
        put(src / f"night/{number}.jpg", noise(number, 64, 64) // 8)
    assert listed(src, tmp_path)[0].source.kind == "folder"


@pytest.mark.parametrize("mask", ["{}.png", "{}_mask.png"])
def test_masks_among_the_photos_of_classes_are_never_stored_as_photos(src, tmp_path, mask):
    for label in ("crack", "hole"):
        photos_and_masks(src / label / "Imgs", "{}.jpg", mask)
    with pytest.raises(ShardmillError, match="(?s)--target=mask.*--target=class"):
        listed(src, tmp_path)
    assert_all_fit(fitted(src, tmp_path, target="mask")[1], IDS, count=20)
    assert [row["source"][-4:] for row in listed(src, tmp_path, target="class")[1]] == [".jpg"] * 20


def test_photos_of_faces_with_masks_are_a_class(src, tmp_path):
    for number in NUMBERS:
        put(src / f"mask/mask_{number}.png")
        put(src / f"plain/{number}.png")
    assert listed(src, tmp_path)[0].source.kind == "folder"


def test_drawings_of_another_size_are_a_class(src, tmp_path):
    for number in NUMBERS:
        scene(src / f"photo/{number}.jpg", number)
        put(src / f"drawing/{number}.png", ids_of(number)[:70] * 80)
    assert listed(src, tmp_path)[0].source.kind == "folder"


def test_photos_that_share_their_names_with_other_photos_are_no_masks(src, tmp_path):
    for label, number, extension in itertools.product(("cat", "dog"), NUMBERS, ("jpg", "png")):
        put(src / f"{label}/{number}.{extension}")
    request, found = listed(src, tmp_path)
    assert len(found) == 40 and not request.warnings


def test_a_folder_of_masks_as_the_input_finds_the_images_beside_it(src, tmp_path):
    assert_all_fit(fitted(annotated.masks(src) / "masks", tmp_path, target="mask")[1], IDS)


def test_a_few_pictures_are_not_taken_for_the_masks_of_a_neighbouring_folder(src, tmp_path):
    with pytest.raises(ShardmillError, match="have no labels"):
        listed(annotated.masks(src, name="drawings/{}.png") / "drawings", tmp_path)


@pytest.mark.parametrize(
    ("make", "file", "target"),
    [(cvat, "annotations.xml", "boxes"), (cvat, "annotations.xml", "mask"), (labelme, "images/0.json", "boxes")],
)
def test_an_object_without_a_class_rejects_its_image(src, out, make, file, target):
    path = make(src) / file
    put(path, path.read_text().replace('"red"', '""', 1))
    manifest = build(src, out, target=target)
    assert rejects(out) == {"images/0.jpg": "one of its objects has no class"} and "" not in manifest.labels


def test_labelme_joins_the_parts_of_an_object_and_has_no_box_for_an_ignored_area():
    def shape(label, left, group=None):
        return {"label": label, "points": corners(left, 0, left + 5, 9), "shape_type": "polygon", "group_id": group}

    shapes = [
        shape("sofa", 0, 0),
        shape("__ignore__", 10),
        shape("sofa", 20, 0),
        shape("sofa", 30),
        shape("cat", 40, 0),
    ]
    boxes = labelme_files.parse(json.dumps({"shapes": shapes}).encode(), draws_masks=False).boxes
    assert [(box.name, box.xmin, box.xmax) for box in boxes] == [("sofa", 0, 25), ("sofa", 30, 35), ("cat", 40, 45)]


def test_annotations_without_any_box_draw_a_warning(src, out):
    for image in scenes(src):
        put(image.with_suffix(".json"), json.dumps({"flags": {"cat": True}, "shapes": [], "imagePath": image.name}))
    assert any("No image has a box" in warning for warning in build(src, out).warnings)


def test_tables_of_boxes_that_give_the_split_are_not_called_unused(src, tmp_path):
    voc_beside_images(src)
    for split, numbers in (("train", SEVEN), ("test", THREE)):
        (annotated.box_table(src, numbers) / "boxes.csv").rename(src / f"{split}_labels.csv")
    request, found = listed(src, tmp_path)
    assert not request.warnings and collections.Counter(row["split"] for row in found) == {"train": 7, "eval": 3}


ASKED = [
    (table_of_centres, {"box_format": "cxcywh"}, NAMES),
    (coco_of_corners, {"box_format": "xyxy"}, NAMES),
    (keypoints, {"box_format": "cxcywh"}, NAMES),
    (grey_levels, {"mask_values": "0,85,170,255"}, ["85", "170", "255"]),
    (two_kinds_of_mask, {"annotations": "*/gt/*_gt_a.*"}, IDS),
    (one_box_for_each_image, {"target": "boxes"}, NAMES),
    (boxes_in_class_folders, {"target": "boxes"}, NAMES),
]


@pytest.mark.parametrize(("make", "answer", "names"), ASKED)
def test_a_doubt_stops_the_build_and_the_first_answer_is_right(src, tmp_path, make, answer, names):
    with pytest.raises(ShardmillError) as error:
        listed(make(src), tmp_path)
    ((name, value),) = answer.items()
    assert offers(error.value)[0][0].replace("'", "") == f"--{name}={value}"
    assert_all_fit(fitted(src, tmp_path, **answer)[1], names)


def test_a_later_build_keeps_the_answer(src, out):
    first = build(grey_levels(src), out, mask_values="0,85,170,255")
    annotated.masks(src, [10], paint=lambda _: 255)
    assert build(src, out).labels == first.labels == ["0", "85", "170", "255"]


def test_levels_that_are_far_apart_make_no_empty_classes(src, out):
    assert build(annotated.masks(src, paint={"red": 60, "green": 120, "blue": 180}.get), out).labels == [
        "0",
        "60",
        "120",
        "180",
    ]


def test_a_second_mask_for_one_image_stops_the_build(src, tmp_path):
    annotated.masks(annotated.masks(src, name="images/{}_mask.png"), [4], name="images/{}_mask_1.png")
    with pytest.raises(ShardmillError, match="4_mask_1.png"):
        listed(src, tmp_path)


def test_the_last_index_of_a_palette_is_ignored_beside_a_colour_table(src, tmp_path):
    for number, _ in enumerate(scenes(src)):
        mask = Image.fromarray(np.where(np.arange(HEIGHT)[:, None] < 60, ids_of(number), 255).astype(np.uint8))
        mask.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0, 0, 0, 128, *[9] * 753, 250, 250, 250])
        put(src / f"SegmentationClass/{number}.png", encoded(mask))
    put(src / "labelmap.txt", "background:0,0,0::\nred:128,0,0::\ngreen:0,128,0::\nblue:0,0,128::")
    assert fitted(src, tmp_path)[1]["images/6.jpg"].found[""].mean() == 0.25


def test_more_classes_than_a_byte_holds_are_refused(src, tmp_path):
    put(annotated.masks(src) / "classes.txt", "\n".join(["background", *(f"class {n}" for n in range(300))]))
    with pytest.raises(ShardmillError, match="at most 255 classes"):
        listed(src, tmp_path)


def test_a_very_long_line_is_no_row_of_a_colour_table(src, tmp_path):
    put(annotated.masks(src) / "classes.txt", "a 1 " * 100_000)
    assert_all_fit(fitted(src, tmp_path)[1], IDS)


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("Label/{}.txt", "Sea lion 1.5 2 30 40", "OIDv4"),
        ("{}.txt", "Car 0 0 -1.5 599.4 156.4 629.7 189.2 2.8 2.6 12.3 0.4 1.4 69.4 -1.5", "KITTI"),
        ("{}.jpg.json", '{"objects": [{"points": {"exterior": [[1, 2], [3, 4]]}}]}', "Supervisely"),
        ("{}.json", '{"things": [{"bbox": [1, 2, 3, 4]}]}', "a format that cannot be read"),
        ("gt_img_{}.txt", "377,117,463,117,465,130,378,130,Genaxis", "a format that cannot be read"),
        ("{}.txt", "684,8,273,116,1,4,0,0", "a format that cannot be read"),
        ("_annotations.txt", "0.png 4,5,34,60,0 44,7,74,60,1", "YOLO for Keras"),
        ("gt.txt", "0.png;4;5;34;60;11", "a table without a header"),
        ("all.csv", "ImageId,EncodedPixels\n0.png,1 3 10 5", "EncodedPixels"),
        ("export.json", '{"regions": [{"tags": ["cat"], "boundingBox": {"left": 1}}]}', "VoTT"),
        ("bbx_gt.txt", "cat/0.jpg\n1\n1 2 3 4 0 0 0 0 0 0", "WIDER FACE"),
    ],
)
def test_other_formats_are_named_with_the_recipe(pets, tmp_path, name, content, said):
    for image in list(pets.glob("*/*.png")):
        put(image.parent / name.format(image.stem).replace(".jpg", ".png"), content)
    with pytest.raises(ShardmillError, match=f"(?s){said}.*path,label,xmin,ymin,xmax,ymax.*--target=class"):
        listed(pets, tmp_path)


@pytest.mark.parametrize("content", ["A photo of 2 cats, 3 dogs", '{"geoData": {"latitude": 1.5, "longitude": 2}}'])
def test_captions_and_notes_are_no_annotations(pets, tmp_path, content):
    for image in list(pets.glob("*/*.png")):
        put(image.with_suffix(".json" if "{" in content else ".txt"), content)
    assert listed(pets, tmp_path)[0].source.kind == "folder"


SEVEN, THREE = range(7), range(7, 10)
SPLITS = {
    "any names": {
        "data.yaml": f"train: a.txt\nval: b.txt\nnames: {NAMES}",
        "a.txt": ("./images/{}.jpg", SEVEN),
        "b.txt": ("./images/{}.jpg", THREE),
    },
    "more columns": {"trainval.txt": ("{} 1 1", SEVEN), "test.txt": ("{} 2 1", THREE)},
    "trainval less val": {"lists/trainval.txt": ("{}", NUMBERS), "lists/val.txt": ("{}", THREE)},
    "another machine": {
        "train_list.txt": (r"C:\my data\img\{0}.jpg C:\gt\{0}.png", SEVEN),
        "val_list.txt": ("/x/{}.jpg", THREE),
    },
    "a column": {"folds.csv": "image,set\n" + "\n".join(f"{n}.jpg,{'train' if n < 7 else 'val'}" for n in NUMBERS)},
    "a class called train": {
        "folds.csv": "\n".join(f"{n}.jpg,{'train' if n % 2 else 'bus'},{'train' if n < 7 else 'val'}" for n in NUMBERS)
    },
    "one list twice": {
        "data.yaml": f"train: a.txt\ntest: b.txt\nval: b.txt\nnames: {NAMES}",
        "a.txt": ("{}.jpg", SEVEN),
        "b.txt": ("{}.jpg", THREE),
    },
}


@pytest.mark.parametrize("case", SPLITS)
def test_lists_give_the_split_and_leave_out_what_they_do_not_name(src, tmp_path, case):
    annotated.yolo(src, range(11))
    for name, content in SPLITS[case].items():
        put(src / name, content if isinstance(content, str) else "\r\n".join(map(content[0].format, content[1])))
    found = {row["source"]: row["split"] for row in listed(src, tmp_path)[1]}
    assert found == {f"images/{n}.jpg": "train" if n < 7 else "eval" for n in NUMBERS}
    assert len(listed(src, tmp_path, split="80/20")[1]) == 11


def test_files_named_as_parts_or_as_lists_are_annotations(src, tmp_path):
    names = [
        *(f"train/train_{n}" for n in range(5)),
        "train/labels",
        "train/classes",
        *(f"test/test{n}" for n in THREE),
    ]
    for number, name in enumerate(names):
        annotated.yolo(tmp_path / "one", [number])
        put(src / f"{name}.jpg", (tmp_path / f"one/images/{number}.jpg").read_bytes())
        put(src / f"{name}.txt", (tmp_path / f"one/labels/{number}.txt").read_bytes())
    _, found = fitted(src, tmp_path, target="boxes")
    assert_all_fit(found, ["0", "1", "2"])
    assert collections.Counter(result.split for result in found.values()) == {"train": 7, "eval": 3}


def test_folders_that_join_a_part_to_annot(src, tmp_path):
    for part, numbers in (("train", SEVEN), ("val", THREE)):
        for number in numbers:
            scene(src / f"{part}/{number}.jpg", number)
            put(src / f"{part}annot/{number}.png", ids_of(number))
        put(src / f"{part}.txt", "\n".join(f"/old/{part}/{n}.jpg /old/{part}annot/{n}.png" for n in numbers))
    _, found = fitted(src, tmp_path)
    assert_all_fit(found, IDS)
    assert found["val/7.jpg"].split == "eval"


@pytest.mark.parametrize("layout", ["yolo", "coco"])
def test_a_restored_dataset_builds_to_the_same_boxes_and_splits(src, out, tmp_path, layout):
    first = build(voc(src), out, split="60/20/20")
    assert cli.main(["restore", str(out), str(tmp_path / "restored"), f"--layout={layout}"]) == 0
    request, found = fitted(tmp_path / "restored", tmp_path)
    assert_all_fit(found)
    assert list(request.source.inputs[""].class_list) == first.labels and not request.warnings
    by_name = {source.rpartition("/")[2]: result.split for source, result in found.items()}
    assert by_name == {source.rpartition("/")[2]: split for source, split in splits(out).items()}
    if layout == "coco":
        assert len(COCO(tmp_path / "restored/annotations/instances_train.json").imgs) == 6


def test_restoring_over_another_split_is_refused(src, out, tmp_path, capsys):
    words = ["restore", str(out), str(tmp_path / "restored"), "--layout=yolo", "--overwrite"]
    build(voc(src), out)
    assert cli.main(words) == cli.main(words) == 0
    build(src, out, split="30/70", resplit=True)
    assert cli.main(words) == 1 and "does not have in that split: images/train/" in capsys.readouterr().err


def test_a_restored_name_with_a_control_character_is_valid_xml(src, out, tmp_path):
    put(src / "boxes.csv", (annotated.box_table(src) / "boxes.csv").read_text().replace("red", "r\x01d"))
    build(src, out)
    cli.main(["restore", str(out), str(tmp_path / "restored")])
    assert_all_fit(fitted(tmp_path / "restored", tmp_path, target="boxes")[1], [r"r\x01d", "green", "blue"])


@pytest.mark.parametrize("header", ["path,xmin,ymin,xmax,ymax,category_id", "path,xmin,ymin,xmax,ymax,cls", ""])
def test_a_table_of_boxes_may_number_its_classes(src, tmp_path, header):
    scenes(src)
    rows = [(f"images/{n}.jpg", *box, NAMES.index(name) + 1) for n in NUMBERS for name, *box in objects(n)]
    put(src / "boxes.csv", "\n".join([header, *(",".join(map(str, row)) for row in rows)]).strip())
    assert_all_fit(fitted(src, tmp_path)[1], IDS)


def test_an_unknown_split_in_a_table_of_boxes_is_refused(src, tmp_path):
    header, *lines = (annotated.box_table(src) / "boxes.csv").read_text().splitlines()
    put(src / "boxes.csv", "\n".join([f"{header},fold", *(f"{line},holdout" for line in lines)]))
    with pytest.raises(ShardmillError, match="'holdout', which is not train"):
        listed(src, tmp_path, split_column="fold")


def test_a_pattern_may_name_the_parquet_tables_that_hold_objects(src, tmp_path):
    rows = [{"path": f"images/{n}.jpg", "objects": hub_objects(n, range(3))} for n, _ in enumerate(scenes(src))]
    about = {
        "huggingface": json.dumps({"info": {"features": {"objects": {"feature": {"category": {"names": NAMES}}}}}})
    }
    for half in (0, 1):
        pq.write_table(pa.Table.from_pylist(rows[half::2]).replace_schema_metadata(about), src / f"rows-{half}.parquet")
    part = {"table": "rows-*.parquet", "image": "{path}", "boxes": {"format": "objects"}}
    written = put(tmp_path / "recipe.yaml", json.dumps({"parts": [part]}))
    assert_all_fit(fitted(src, tmp_path, recipe=written)[1])


def test_a_test_split_whose_boxes_are_withheld_is_left_out(src, tmp_path):
    table = pq.read_table(parquet_of_boxes(src) / "data/train-00000-of-00001.parquet")
    withheld = pa.nulls(len(table), table["objects"].type)
    pq.write_table(table.set_column(1, "objects", withheld), src / "data/test-00000-of-00001.parquet")
    request, found = listed(src, tmp_path)
    assert len(found) == 10 and "test-00000" in " ".join(request.warnings)


def test_the_group_of_annotated_files_must_be_a_regex_that_finds_it(src, tmp_path):
    with pytest.raises(ShardmillError, match="must be a regex|not one of the table"):
        listed(metadata(src), tmp_path, group="images")
    assert "have no group" in " ".join(listed(src, tmp_path, group="/([0-4])")[0].warnings)


def test_a_rare_grey_class_among_black_and_white_masks_is_rejected():
    coding, pixels = MaskCoding("binary", ["0", "1"]), np.zeros((9, 9), np.uint8)
    pixels[:3], pixels[3] = 255, 100  # A soft edge.
    assert coding.parse([("", encoded(pixels))])[0].sum() == 27
    pixels[4] = 100
    with pytest.raises(Rejected, match="has class ids"):
        coding.parse([("", encoded(pixels))])


def test_thin_objects_with_soft_edges_are_black_and_white(src, tmp_path):
    for number, _ in enumerate(scenes(src)):
        crack = Image.new("L", (4 * WIDTH, 4 * HEIGHT))
        ImageDraw.Draw(crack).line([(0, 9 * number), (4 * WIDTH, 300)], 255, 6)
        put(src / f"masks/{number}.png", encoded(crack.resize((WIDTH, HEIGHT))))
    request, found = fitted(src, tmp_path)
    assert request.source.inputs[""].class_list == ["0", "1"] and all(
        one.found["1"].any(axis=0).all() for one in found.values()
    )


def test_a_coco_file_for_each_day(src, tmp_path):
    for day in range(24):
        (annotated.coco(src, [day]) / "instances.json").rename(src / f"day{day:02}.json")
    assert_all_fit(fitted(src, tmp_path)[1], count=24)


def test_the_longest_folder_in_a_yaml_file_gives_the_split(src, tmp_path):
    annotated.yolo(annotated.yolo(src, SEVEN) / "held", THREE).joinpath("data.yaml").unlink()
    put(src / "data.yaml", f"train: images\nval: held/images\nnames: {NAMES}")
    assert collections.Counter(row["split"] for row in listed(src, tmp_path)[1]) == {"train": 7, "eval": 3}
