"""A backbone's features for each cell of a grid over the image, as a detector or a segmenter needs them.

Each cell also holds its own pixels, shrunk. So one array for each image is all that the cache and the head need.
"""

from typing import Any

import keras
from keras import layers, ops

from shardmill.errors import UsageError
from trainer.models import backbones

PIXELS_ACROSS = 8  # One cell.
_OF_PIXELS = 3 * PIXELS_ACROSS**2


def grid(name: str, pixels: Any) -> Any:
    """Applies a backbone to pixels of 0 to 255. Each cell has the features of a middle layer and of the last."""
    backbone, (scale, offset) = backbones.load_with_scaling(name)
    scaled = backbones.rescaled(pixels, scale, offset)
    if isinstance(backbone, backbones.hub().models.DINOV2Backbone):
        features = _of_dino(backbone, scaled)
    elif {"P4", "P5"} <= set(getattr(backbone, "pyramid_outputs", ())) and not backbone.input_shape[1]:
        features = _of_a_pyramid(backbone, scaled)
    else:
        raise UsageError(
            f"--model={name} gives no grid of features, which boxes and masks need. Leave --model out, or give a "
            "DINOv2 or a convolutional backbone such as hf://timm/resnet18.a1_in1k."
        )
    rows, columns = features[0].shape[1:3]
    small = backbones.resized(layers.Rescaling(1 / 64, -2)(pixels), (rows * PIXELS_ACROSS, columns * PIXELS_ACROSS))
    return layers.Concatenate()([*features, _space_to_depth(small, PIXELS_ACROSS)])


def separated(cells: Any) -> tuple[Any, Any]:
    """Returns the features and the pixels in what `grid` gave."""
    return cells[..., :-_OF_PIXELS], depth_to_space(cells[..., -_OF_PIXELS:], PIXELS_ACROSS)


def _of_dino(backbone: keras.Model, scaled: Any) -> list[Any]:
    """keras-hub's DINOv2 takes only squares, but its layers take any shape."""
    square, (height, width) = backbone.embeddings, scaled.shape[1:3]
    rows, columns, depth = height // backbone.patch_size, width // backbone.patch_size, backbone.hidden_dim
    embeddings = type(square).from_config(square.get_config() | {"image_shape": (height, width)})
    embeddings.build(scaled.shape)
    for new, old in zip(embeddings.weights, square.weights, strict=True):
        if new.shape == old.shape:
            new.assign(old)
    own = [*embeddings._trainable_variables, *embeddings._non_trainable_variables]
    embeddings.load_own_variables({str(number): one.numpy() for number, one in enumerate(own)})  # Fits the positions.
    others = 1 + backbone.num_register_tokens
    last, by_layer = backbone.encoder(ops.reshape(embeddings(scaled), (-1, others + rows * columns, depth)))
    middle = layers.LayerNormalization(center=False, scale=False)(by_layer[f"stage{(backbone.num_layers + 1) // 2}"])
    return [layers.Reshape((rows, columns, depth))(tokens[:, others:]) for tokens in (middle, backbone.layernorm(last))]


def _of_a_pyramid(backbone: keras.Model, scaled: Any) -> list[Any]:
    middle, last = keras.Model(backbone.input, [backbone.pyramid_outputs[level] for level in ("P4", "P5")])(scaled)
    return [middle, backbones.resized(last, middle.shape[1:3])]


def _space_to_depth(x: Any, factor: int) -> Any:
    """Moves each square of pixels into the channels of one. Every export format can reshape and transpose."""
    rows, columns, channels = x.shape[1] // factor, x.shape[2] // factor, x.shape[3]
    x = layers.Permute((1, 3, 2, 4))(layers.Reshape((rows, factor, columns, factor * channels))(x))
    return layers.Reshape((rows, columns, factor * factor * channels))(x)


def depth_to_space(x: Any, factor: int) -> Any:
    """Spreads the channels of each cell over a square of cells."""
    rows, columns, channels = x.shape[1], x.shape[2], x.shape[3] // factor**2
    x = layers.Permute((1, 3, 2, 4))(layers.Reshape((rows, columns, factor, factor * channels))(x))
    return layers.Reshape((rows * factor, columns * factor, channels))(x)
