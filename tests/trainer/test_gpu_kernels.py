"""No operation of a training step may fall back to the host. TensorFlow lists its GPU kernels without a GPU too."""

import json

import pytest
import tensorflow as tf
from helpers import ROOT, command
from tensorflow.python.framework import kernels

STRUCTURE = {"PartitionedCall", "StatefulPartitionedCall", "While", "StatelessWhile", "NoOp", "Const", "Placeholder"}


def operations_on_the_host(function):
    """The operations outside XLA with no GPU kernel for their types, or whose kernel works on the host."""
    found, seen, graphs = set(), set(), [function.graph]
    while graphs:
        graph = graphs.pop()
        for operation in graph.get_operations():
            attributes = operation.node_def.attr
            if "_XlaMustCompile" in attributes and attributes["_XlaMustCompile"].b:
                continue
            for name in {value.func.name for value in attributes.values() if value.HasField("func")} - seen:
                seen.add(name)
                graphs.append((graph._get_function(name) or function.graph._get_function(name)).graph)
            # Mirroring lists the size of each gradient, which belongs on the host however many there are.
            if operation.type == "Pack" and {one.type for one in operation.outputs[0].consumers()} == {"SplitV"}:
                continue
            if operation.type not in STRUCTURE and not any(_runs(kernel, operation) for kernel in _kernels(operation)):
                found.add(f"{operation.type} {[one.dtype.name for one in operation.inputs]}")
    return sorted(found)


def _kernels(operation):
    registered = kernels.get_registered_kernels_for_op(operation.type).kernel
    return [kernel for kernel in registered if kernel.device_type in ("GPU", "DEFAULT")]


def _runs(kernel, operation):
    attributes = operation.node_def.attr
    fits = all(attributes[one.name].type in one.allowed_values.list.type for one in kernel.constraint)
    on_host = operation.outputs and operation.op_def.output_arg[0].name in kernel.host_memory_arg
    return fits and not (on_host and (operation.outputs[0].shape.num_elements() or 0) > 16)


def walk(replicas, backbone):
    import numpy as np
    import pyarrow as pa

    (cpu,) = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * replicas)
    from shardmill.images.shapes import Shape
    from trainer import devices
    from trainer.models import default, dense
    from trainer.models.recipe import Task
    from trainer.objectives import OBJECTIVES
    from trainer.options import TrainOptions
    from trainer.training import augment, feeding, tf_steps

    default.PRESETS["wide"] = default.PRESETS["wide"]._replace(widths=(4, 4, 4), residual=False)
    images, strategy, found = np.zeros((40, 8, 8, 3), np.uint8), devices.choose("cpu").strategy, []
    labels = {"class": ["a", "b"], "tags": ['["a"]', "[]"], "number": ["1", "2"]}
    annotations = {"boxes": np.zeros((40, 8, 6), np.float32), "mask": np.zeros((40, 28, 28), np.uint8)}
    for target in [*labels, *annotations] if replicas > 1 else ["class", "mask"]:  # One device has the loss in XLA.
        column = pa.chunked_array([labels.get(target, labels["tags"]) * 20])
        counts = ['[["pixels", "a", 1], ["pixels", "b", 1]]']
        objective = OBJECTIVES[target](["a", "b"]).fitted_to(column, counts)
        if target in annotations:
            architecture, data = (
                dense.FineTuning(),
                feeding.LabelledArrays(np.zeros((40, 28, 28, 3), np.uint8), annotations[target]),
            )
            options = TrainOptions(model=backbone, freeze=False, image_size=28, augment="strong", batch_size=35)
        else:
            architecture, data = default, feeding.LabelledArrays(images, objective.targets(column))
            options = TrainOptions(preset="wide", augment="strong", batch_size=35, balance=target != "number")
        task = Task(Shape(*data.inputs.shape[1:]), objective.outputs, 40, (20, 20), objective)
        recipe = architecture.recipe(task, options)
        with strategy.scope():
            model = architecture.network(recipe, data.inputs)
            architecture.compile(model, recipe, jit=replicas == 1)
        chunk = next(feeding.from_arrays(data, recipe, 0, feeding.shuffled(recipe, 0)))
        steps = tf_steps.TfSteps(model, recipe, strategy)
        steps.train(chunk._replace(rows=chunk.rows[:0]), augment.augmentations(recipe, range(0)))
        found += operations_on_the_host(steps.many_steps)
    print(json.dumps(found))


@pytest.mark.parametrize("replicas", [1, 2])
def test_a_training_step_stays_on_the_gpu(replicas, backbones):
    program = f"import test_gpu_kernels; test_gpu_kernels.walk({replicas}, {str(backbones / 'dino')!r})"
    done = command("-c", program, cwd=ROOT / "tests/trainer")
    assert done.stdout == "[]\n", done.stdout + done.stderr


def test_the_walk_finds_a_gather_of_bytes_unless_xla_compiles_it():
    def outer(jit):
        inner = tf.function(lambda pixels: tf.gather(pixels, [0]), jit_compile=jit)
        return tf.function(lambda pixels: inner(pixels)).get_concrete_function(tf.TensorSpec([4, 4], tf.uint8))

    assert operations_on_the_host(outer(False)) == ["GatherV2 ['uint8', 'int32', 'int32']"]
    assert operations_on_the_host(outer(True)) == []
