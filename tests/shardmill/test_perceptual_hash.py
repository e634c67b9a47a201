"""Likenesses, the search among them and the joining of pairs, with no pipeline."""

import numpy as np
import pytest
from helpers import EDITS, edited, encoded, noise, photo
from PIL import Image, ImageDraw

from beam_pipeline.staging.row_types import PairRow
from beam_pipeline.steps.plan import components
from shardmill.images import matching, perceptual_hash, pictures, pixel_comparison
from shardmill.images.options import ImageOptions


def likeness_of(pixels, form="PNG", **options):
    thumbnail = pictures.prepare(encoded(pixels, form), ImageOptions(**options)).thumbnail
    return perceptual_hash.appearance([thumbnail]).likeness[0]


def distance(one, other):
    return perceptual_hash.distances(perceptual_hash.words(one), perceptual_hash.words(other))[0]


def test_a_likeness_is_as_the_index_has_always_stored_it():
    pixels = noise(0, 32, 32)[..., 0]
    coefficients = np.cos(np.outer(np.arange(1, 17), np.arange(32) + 0.5) * np.pi / 32)
    assert likeness_of(pixels) == np.packbits(coefficients @ pixels @ coefficients.T > 0).tobytes()


@pytest.mark.parametrize("edit", EDITS)
def test_an_edited_copy_is_close_and_another_photo_is_far(edit):
    for seed in range(5):
        copy = likeness_of(edited(photo(seed), edit), "JPEG")
        assert distance(likeness_of(photo(seed)), copy) <= matching.MATCH_BITS
        assert distance(likeness_of(photo(seed + 1)), copy) > 2 * matching.MATCH_BITS


@pytest.mark.parametrize("options", [{}, {"size": 16}, {"size": 100, "fit": "pad"}, {"size": 224, "channels": 1}])
def test_a_likeness_is_of_the_original_whatever_is_stored(options):
    pixels = photo(0, 531, 707)
    assert distance(likeness_of(pixels), likeness_of(pixels, "JPEG", **options)) <= 10


@pytest.mark.parametrize(
    "pixels",
    [np.full((64, 64), 200, np.uint8), noise(0, 64, 64) // 64, np.indices((64, 64), np.uint8)[0] * 3, noise(0, 8, 8)],
    ids=["blank", "nearly flat", "gradient", "tiny"],
)
def test_a_picture_with_too_little_in_it_has_no_likeness(pixels):
    assert likeness_of(pixels) == b""


def pairs_in(words):
    turned = perceptual_hash.transposed(words)
    bands = (matching.in_band(matching.Band(band, words.shape[1]), words, turned) for band in range(matching.BANDS))
    return {(min(one, other), max(one, other)) for found in bands for one, other in zip(*found[:2], strict=True)}


@pytest.mark.parametrize("pose", range(8))
def test_the_search_finds_a_copy_among_two_pictures(pose):
    original = perceptual_hash.words(np.random.default_rng(pose).bytes(32))
    copy = (perceptual_hash.transposed(original) if pose > 3 else original) ^ perceptual_hash.MIRRORS[pose % 4]
    assert pairs_in(np.hstack([original, copy])) == {(0, 1)} and matching.has_match(copy, original).all()


def test_the_search_finds_copies_in_any_pose_and_nothing_else():
    random = np.random.default_rng(0)
    originals = perceptual_hash.words(random.bytes(32 * 2000))
    errors = perceptual_hash.words(np.packbits(random.random((200, 256)) < 0.06).tobytes())
    copies = (originals[:, :200] ^ errors) ^ perceptual_hash.MIRRORS[np.arange(200) % 4, :, 0].T
    copies[:, 100:] = perceptual_hash.transposed(copies[:, 100:])
    assert pairs_in(np.hstack([originals, copies])) == {(number, 2000 + number) for number in range(200)}


def test_a_crowd_of_look_alikes_gives_few_pairs():
    random = np.random.default_rng(0)
    crowd = perceptual_hash.words(random.bytes(32)) ^ perceptual_hash.words(
        np.packbits(random.random((3000, 256)) < 0.01).tobytes()
    )
    assert 3000 <= len(pairs_in(crowd)) <= 3000 * matching.BANDS


def joined(pairs, class_size):
    first, second = np.array(pairs).T
    table = PairRow.new(len(pairs), first=first, second=second, first_label_hash=7, second_label_hash=7)
    members = components.connected_components([table[:1], table], {7: class_size}, 0.7).to_pydict()
    return dict(zip(members["picture"], members["first"], strict=True)), set(members["is_cut"])


def test_pairs_are_joined_through_each_other():
    assert joined([(5, 9), (1, 2), (2, 9), (3, 4)], 6) == ({1: 1, 2: 1, 5: 1, 9: 1, 3: 3, 4: 3}, {0})


@pytest.mark.parametrize("class_size, largest, is_cut", [(1000, 200, 0), (286, 200, 0), (285, 10, 1), (200, 10, 1)])
def test_a_chain_is_cut_only_if_no_split_could_hold_it(class_size, largest, is_cut):
    names, cut = joined([(number, number + 1) for number in range(199)], class_size)
    assert (np.bincount(list(names.values())).max(), cut) == (largest, {is_cut})


@pytest.mark.parametrize("seed", range(5))
def test_clusters_stay_whole_past_the_limit_on_pairs(monkeypatch, seed):
    random = np.random.default_rng(seed)
    first = random.integers(0, 300, 900)
    table = PairRow.new(900, first=first, second=first // 10 * 10 + random.integers(0, 10, 900), distance=first % 7)
    expected = components.connected_components([table], {}, 0.7)
    monkeypatch.setattr(components, "MOST_PAIRS", 20)
    searches = [components.closest(table[at : at + 90]) for at in range(0, 900, 90)]
    found = components.connected_components(searches, {}, 0.7).to_pydict()
    in_clusters = {pair for pair in zip(*expected.to_pydict().values(), strict=True) if pair[0] != pair[1]}
    assert {pair for pair in zip(*found.values(), strict=True) if pair[0] != pair[1]} == in_clusters
    assert len(in_clusters) > 200 and not any(found["is_cut"])


def are_same(one, other):
    return pixel_comparison.are_same(
        *(
            pixel_comparison.Outline.of(pictures.prepare(encoded(pixels), pixel_comparison.AS_COMPARED))
            for pixels in (one, other)
        )
    )


@pytest.mark.parametrize("edit", EDITS)
def test_a_copy_is_the_same_beyond_doubt_unless_its_light_differs(edit):
    assert are_same(photo(0), edited(photo(0), edit)) == (edit != "brightened")


def test_a_small_mark_or_another_colour_leaves_doubt():
    marked = Image.fromarray(photo(0))
    ImageDraw.Draw(marked).ellipse((70, 50, 73, 53), "black")
    tinted = np.clip(photo(0) + np.array([30, -15, 0]), 0, 255).astype(np.uint8)
    for other in (np.asarray(marked), tinted):
        assert distance(likeness_of(photo(0)), likeness_of(other)) <= matching.MATCH_BITS
        assert not are_same(photo(0), other)
