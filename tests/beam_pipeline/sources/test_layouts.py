"""How trees of files are read. Each is tried on a disk and inside an archive, and its images are never opened."""

import re
import zipfile

import pytest
from helpers import as_options, expanded, listed, offers, outline, put

from shardmill import ShardmillError

PETS = "{cat,dog}/{0..4}.jpg"
HASH = "0123456789abcdef" * 2


def rows(header, pattern):
    return "\n".join([header, *expanded(pattern)])


# The files, their outline, and words that the warnings must hold. A file with content is a pair.
READ = {
    "wrappers": ([f"pets-master/PetImages/{PETS}", "pets-master/README.md"], "cat dog: free 10", ""),
    "a logo and docs": ([f"data/{PETS}", "logo.png", "docs/a.png"], "cat dog: free 10", "docs/, logo.png"),
    "doubled classes": (["cat/cat/{0..4}.jpg", "dog/dog/{0..4}.jpg"], "cat dog: free 10", ""),
    "doubled parts": (
        [f"training_set/training_set/{PETS}", f"test_set/test_set/{PETS}"],
        "cat dog: train 10, eval 10",
        "",
    ),
    "prefixed parts": (
        [f"seg_{{train,test}}/x/{PETS}", "seg_pred/x/{0..3}.jpg"],
        "cat dog: train 10, eval 10",
        "seg_pred",
    ),
    "other spellings": ([f"{{Train Images,valset,test2019}}/{PETS}"], "cat dog: train 10, eval 10, test 10", ""),
    "unlike names": ([f"{{cars_train,my_test}}/{PETS}"], "cat dog: train 10, eval 10", ""),
    "images within parts": ([f"{{train,val}}/images/{PETS}"], "cat dog: train 10, eval 10", ""),
    "an unlabelled part": ([f"train/{PETS}", "test/{0..8}.jpg"], "cat dog: free 10", "test/"),
    "a dummy class": ([f"{{train,valid}}/{PETS}", "test/unknown/{0..3}.jpg"], "cat dog: train 10, eval 10", "unknown"),
    "a second copy": ([f"{{train,test}}/{PETS}", f"xray/{{train,test}}/{PETS}"], "cat dog: train 10, eval 10", "xray/"),
    "parts below": (["{cat,dog}/{train,test}/{0..2}.jpg"], "cat dog: train 6, eval 6", ""),
    "case": ([f"train/{PETS}", "val/{Cat,Dog}/0.jpg"], "cat dog: train 10, eval 2", "Cat as cat"),
    "pieces": ([f"part_{{1,2}}/{PETS}"], "cat dog: free 20", ""),
    "prefixes": (["train/{cat,dog}.{0..4}.jpg", "test1/{0..3}.jpg"], "cat dog: free 10", "test1/"),
    "prefixes in parts": (["{train,val}/{sea_lion,Seal} ({1..4}).jpg"], "Seal sea_lion: train 8, eval 8", ""),
    "numbers and labels": (["digits/{0..4}-{1,7}.png"], "1 7: free 10", ""),
    "masks beside classes": ([f"{{images,segmentations}}/{PETS}"], "cat dog: free 10", "masks"),
    "masks in classes": (["{covid,normal}/{images,masks}/{0..4}.png"], "covid normal: free 10", "masks"),
    "masks among images": (["{benign,normal}/{0..4}{,_mask}.png"], "benign normal: free 10", "masks"),
    "many classes": (
        ["{train,val}/c{1..40}/{0..1}.jpg"],
        f"{' '.join(sorted(expanded('c{1..40}')))}: train 80, eval 80",
        "",
    ),
    # Ordinary folders that a careless rule would break.
    "a class called train": (["{bus,car,train}/{0..4}.jpg"], "bus car train: free 15", ""),
    "nested classes": (["{bus,car}/{0..4}.jpg", "train/{steam,diesel}/{0..4}.jpg"], "bus car train: free 20", ""),
    "test tube": (["{test tube,train station}/{0..4}.jpg"], "test tube train station: free 10", ""),
    "valid": (["{valid,invalid}/{0..4}.jpg"], "invalid valid: free 10", ""),
    "mask": (["{mask,no_mask}/{0..4}.jpg"], "mask no_mask: free 10", ""),
    "masks in parts": (
        ["{train,test}/{with_mask,without_mask,hat}/{0..1}.jpg"],
        "hat with_mask without_mask: train 6, eval 6",
        "",
    ),
    "a and A": (["{train,test}/{a,A}/{0..1}.jpg"], "A a: train 4, eval 4", ""),
    "kinds of image": (
        ["{photos,screenshots,docs,labels}/{0..4}.jpg"],
        "docs labels photos screenshots: free 20",
        "",
    ),
    "named images": (["{cat,dog}_images/{0..4}.jpg"], "cat_images dog_images: free 10", ""),
    "years in classes": (["{cat,dog}/{2023,2024}/{0..1}.jpg"], "cat dog: free 8", ""),
    "one class": (["cat/2024/{0..4}.jpg"], "cat: free 5", ""),
    "a table that numbers the folders": (
        [PETS, ("t.csv", rows("path,label", "{cat/0.jpg;0,dog/0.jpg;1}").replace(";", ","))],
        "cat dog: free 10",
        "",
    ),
    "short names": (["{c0,c1,A,subject01}/{0..1}.jpg", "README.md"], "A c0 c1 subject01: free 8", ""),
    "letters": (["{a,b,c}/{0..4}.jpg", ("classes.txt", "a\nb\nc")], "a b c: free 15", ""),
    "numbered classes": (["class_{1,2}/{0..4}.jpg"], "class_1 class_2: free 10", ""),
    # What a reading leaves unused is named.
    "an unlabelled folder": ([PETS, "Unlabeled/{0..4}.jpg"], "cat dog: free 10", "Unlabeled/"),
    "a second test set": ([f"{{train,test,test_corrupted}}/{PETS}"], "cat dog: train 10, eval 10", "test_corrupted"),
    "a split by number": (
        [f"images/{PETS}", ("train_test_split.txt", rows("", "{1..10} 1"))],
        "cat dog: free 10",
        "train_test_split.txt",
    ),
    # Tables beside the images.
    "a competition": (
        [
            "{train,test}/{1..8}.png",
            ("trainLabels.csv", rows("id,breed", "{1..8},pug")),
            ("test.csv", rows("id", "{1..8}")),
        ],
        "pug: free 8",
        "test.csv",
    ),
    "metadata": (
        [
            "{train,test}/{a,b}.jpg",
            (
                "{train,test}/metadata.jsonl",
                '{"file_name": "a.jpg", "labels": ["x"]}\n{"file_name": "b.jpg", "labels": ["y"]}',
            ),
        ],
        "x y: train 2, eval 2",
        "",
    ),
    "one-hot": (
        ["img/{a,b}.jpg", ("truth.csv", "image,MEL,NV,age\na,1.0,0.0,30\nb,0.0,1.0,40")],
        "MEL NV: free 2",
        "",
    ),
    "lists": (
        [
            "my images/{a,b} 1.jpg",
            ("train.txt", "my images/a 1.jpg sea lion"),
            ("val.txt", "my images/b 1.jpg seal"),
            ("trainval.txt", "my images/a 1.jpg x"),
        ],
        "sea lion seal: train 1, eval 1",
        "trainval.txt",
    ),
    "ids over several folders": (
        [
            "HAM_images_part_1/i{0..3}.jpg",
            "HAM_images_part_2/i{4..7}.jpg",
            "masks/i{0..7}.png",
            ("meta/all.csv", rows("image_id,diagnosis,set", "i{0..6},nv,train") + "\ni7,mel,test"),
        ],
        "mel nv: train 7, eval 1",
        "",
    ),
    "another machine": (
        ["photos/{a,b}.jpg", ("x.csv", rows("picture,class", r"C:\up\{a,b}.jpg,cat"))],
        "cat: free 2",
        "",
    ),
    "1.0 and 1": (["{a,b,c}.jpg", ("x.csv", "path,label\na.jpg,1\nb.jpg,1.0\nc.jpg,2.0")], "1 2: free 3", ""),
}

# The files, words of the message, and the outline that the first flags in the message lead to.
ASKED = {
    "masks": (["{images,masks}/{0..4}.png"], "masks for segmentation, in masks/", ": free 5"),
    "masks in parts": (["{train,val}/{img,gt}/{0..4}.png"], "masks for segmentation", ": train 5, eval 5"),
    "voc": (["JPEGImages/{cat,dog}_{0..4}.jpg", "Annotations/{cat,dog}_{0..4}.xml"], "Pascal VOC boxes", ": free 10"),
    "coco": (["train/{0..4}.jpg", "train/_annotations.coco.json"], "COCO boxes", ": free 5"),
    "cameras": (["{IMG_,DSC_,PXL_2024_}{1000..1004}.jpg"], "have no labels", ": free 15"),
    "dates": (["2024-03-{10..14}.jpg"], "have no labels", ": free 5"),
    "structural pieces": (["images_{1,2}/{0..4}.jpg"], "have no labels", ": free 10"),
    "editions": ([f"{{color,grayscale}}/{PETS}"], "do not look like classes", "cat dog: free 10"),
    "sizes": ([f"{{small,large}}/{{train,val}}/{PETS}"], "do not look like classes", "cat dog: train 10, eval 10"),
    "images beside a folder": ([f"{{images,thumbs}}/{PETS}"], "do not look like classes", "cat dog: free 10"),
    "two tables": (["{a,b}.jpg", ("{old,new}.csv", "path,label\na.jpg,x")], "several tables", "x: free 1"),
    "a table against folders": (
        ["{day1,day2}/{a,b}.jpg", ("t.csv", rows("path,label", "{day1,day2}/{a.jpg;x,b.jpg;y}").replace(";", ","))],
        "they differ",
        "day1 day2: free 4",
    ),
    "two label columns": (
        ["{a,b,c,d}.png", ("l.csv", rows("", "{a,b,c,d}.png   1.0   mono"))],
        "--label_column=column_3",
        "1.0: free 4",
    ),
    "boxes in a table": (
        ["a.jpg", ("l.csv", rows("filename,class,xmin", "a.jpg,cat,{1,2}"))],
        "boxes around objects",
        ": free 2",
    ),
    "views in classes": (["{cat,dog}/{front,side}/{0..1}.jpg"], "further folders (front, side)", "front side: free 8"),
    "patients in classes": (["ill/p{1,2}/{0..1}.jpg", "well/p{3,4}/{0..1}.jpg"], "or groups", "ill well: free 8"),
    "a class for each image": (["s{1..9}/0.jpg"], "would have one image", ": free 9"),
    "no train": ([f"{{val,test}}/{PETS}"], "leave train empty", "cat dog: free 20"),
    "an index": (
        ["a/{attic,abbey}/{0..2}.jpg", "b/{barn,beach}/{0..2}.jpg"],
        "inner folders. It gives the classes abbey, attic, barn, beach",
        "a b: free 12",
    ),
    "shards that are not sorted": (["shard-00{0,1}/{20,30}_{0..4}_x.{jpg,cls}"], ".cls files", "20 30: free 20"),
    "numbered parts": (["part{1,2}/{20,30}_{0..4}_x.jpg"], "numbered pieces", "20 30: free 20"),
    "several ones": (
        ["{a,b}.jpg", ("l.csv", "file,hat,dog\na.jpg,1,1\nb.jpg,0,1")],
        "several labels",
        '["dog", "hat"] ["dog"]: free 2',
    ),
}


@pytest.fixture(params=["folder", "zip"])
def made(request, tmp_path):
    def make(files):
        pairs = (file if isinstance(file, tuple) else (file, "") for file in files)
        contents = {name: content for pattern, content in pairs for name in expanded(pattern)}
        if request.param == "folder":
            for name, content in contents.items():
                put(tmp_path / "in" / name, content)
            return tmp_path / "in"
        with zipfile.ZipFile(tmp_path / "in.zip", "w") as archive:
            for name, content in contents.items():
                archive.writestr(name, content)
        return tmp_path / "in.zip"

    return make


@pytest.mark.parametrize("case", READ)
def test_it_is_read_right(made, tmp_path, case):
    files, expected, warned = READ[case]
    request, found = listed(made(files), tmp_path)
    assert outline(found) == expected
    assert warned in " ".join(request.warnings) and bool(warned) == bool(request.warnings)
    assert {example.source for example in request.source.examples()} <= {row["source"] for row in found}


@pytest.mark.parametrize("case", ASKED)
def test_it_asks_and_its_first_answer_works(made, tmp_path, case):
    files, message, expected = ASKED[case]
    data = made(files)
    with pytest.raises(ShardmillError, match=re.escape(message)) as error:
        listed(data, tmp_path)
    inputs, flags = as_options(offers(error.value)[0][0])
    assert outline(listed(inputs or data, tmp_path, **flags)[1]) == expected


def test_a_bucket_is_read_as_a_disk_is(bucket, tmp_path):
    for name in expanded("wrapper/{seg_train,seg_test}/{cat,dog}/{0..1}.jpg"):
        put(f"{bucket}/{name}", "")
    assert outline(listed(bucket, tmp_path)[1]) == "cat dog: train 4, eval 4"


@pytest.mark.parametrize("table", [[], [("_classes.csv", f"filename, cat, dog\nx_jpg.rf.{HASH}0.jpg, 1, 0")]])
def test_exported_copies_are_a_group(made, tmp_path, table):
    data = made([f"{'' if table else '{cat,dog}/'}x_jpg.rf.{HASH}{{0..2}}.jpg", *table])
    request, found = listed(data, tmp_path)
    assert request.is_grouped and {row["group"] for row in found} == {f"{row['label']}/x_jpg" for row in found}
    assert not listed(data, tmp_path, group="none")[0].is_grouped


def test_a_table_never_takes_a_namesake_for_a_missing_file(made, tmp_path):
    data = made(["cat/{a,b}.jpg", "dog/c.jpg", ("x.csv", rows("path,label", "cat/{a,b,c}.jpg,x"))])
    assert outline(listed(data / "x.csv", tmp_path)[1]) == "x: free 2, rejected 1"


def test_ids_whose_images_are_missing_are_not_a_plain_table(made, tmp_path):
    table = made([("x.csv", rows("image_id,label", "i{0..3},x"))]) / "x.csv"
    with pytest.raises(ShardmillError, match="(?s)such as i0.*--image_root.*--path_column=none"):
        listed(table, tmp_path)
    request, _ = listed(table, tmp_path, path_column="none", size=32)
    assert request.warnings[0].startswith("--size had no effect")


def test_lists_of_names_give_their_split_with_the_flags_that_the_warning_names(src, tmp_path):
    for name in expanded("images/{pie,soup}/{0..3}.jpg"):
        put(src / name)
    put(src / "meta/train.txt", "\n".join(expanded("{pie,soup}/{0..2}")))
    put(src / "meta/test.txt", "\n".join(expanded("{pie,soup}/3")))
    request, rows = listed(src, tmp_path)
    assert outline(rows) == "pie soup: free 8"
    assert "--choice=meta/train.txt,meta/test.txt reads those tables" in request.warnings[0]
    assert outline(listed(src, tmp_path, **advised(request)[1])[1]) == "pie soup: train 6, eval 2"
    _, rows = listed([src / "meta/train.txt", src / "meta/test.txt"], tmp_path, image_root=src)
    assert outline(rows) == "pie soup: train 6, eval 2"


def advised(request):
    """The inputs and keywords of the first flags in a request's warnings."""
    return as_options(re.search(r"(--\w+=\S+ )+", " ".join(request.warnings))[0])


def test_tables_that_label_a_further_part_are_offered_with_what_they_give(src, tmp_path):
    paths = {"Train": expanded("Train/{0,1}/a{0..4}.png"), "Test": expanded("Test/t{0..3}.png")}
    for part, names in paths.items():
        lines = [f"5,{int('/1/' in name or name.endswith('1.png') and part == 'Test')},{name}" for name in names]
        put(src / f"{part}.csv", "\n".join(["Roi.X1,ClassId,Path", *lines]))
    for name in [*paths["Train"], *paths["Test"], "Meta/0.png", "Meta/1.png"]:
        put(src / name, "")
    put(src / "Meta.csv", "Path,ClassId\nMeta/0.png,0\nMeta/1.png,1")
    request, _ = listed(src, tmp_path)
    assert "gives the classes 0, 1; the predefined splits train, eval" in " ".join(request.warnings)
    inputs, flags = advised(request)
    assert outline(listed(inputs or src, tmp_path, **flags)[1]) == "0 1: train 10, eval 4"


def test_advice_that_would_make_a_class_of_each_image_is_not_offered(src, tmp_path):
    for name in expanded("Data/train/n0{1,2}/i{10..19}.JPEG") + expanded("Data/val/v{10..29}.JPEG"):
        put(src / name, "")
    lines = [f"v{number},n0{number % 2 + 1} {number} 3 30 30" for number in range(10, 30)]
    put(src / "val_solution.csv", "\n".join(["ImageId,PredictionString", *lines]))
    request, found = listed(src, tmp_path)
    said = " ".join(request.warnings)
    assert (outline(found), "val_solution.csv" in said, "30 30" in said) == ("n01 n02: free 20", True, False)


def test_a_regex_may_name_the_split(made, tmp_path):
    data = made(["{cat,dog}_{train,val}_{0..2}.jpg", "cat_other_0.jpg"])
    _, found = listed(data, tmp_path, labels="(?P<label>[a-z]+)_(?P<split>[a-z]+)_")
    assert outline(found) == "cat dog: train 6, eval 6, rejected 1"
