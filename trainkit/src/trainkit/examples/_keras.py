"""What the TensorFlow examples share. Importing this imports TensorFlow."""

from __future__ import annotations

from typing import Any

import tensorflow as tf


def small_cnn(shape: tuple[int, ...]) -> Any:
    layers = tf.keras.layers
    model = tf.keras.Sequential(
        [
            layers.Rescaling(1 / 127.5, -1, input_shape=shape),
            *(
                layers.Conv2D(16, 4, strides=2, activation="relu"),
                layers.Conv2D(32, 4, strides=2, activation="relu"),
            ),
            *(layers.MaxPool2D(), layers.Flatten(), layers.Dense(10)),
        ]
    )
    model.compile(
        "adam", tf.keras.losses.SparseCategoricalCrossentropy(from_logits=True), ["accuracy"]
    )
    return model


def batches(images: Any, labels: Any, global_batch: int, *, shuffle: bool) -> Any:
    """Every worker reads the same order and takes its part of each batch, so all make the same number of steps."""
    dataset = tf.data.Dataset.from_tensor_slices((images, labels))
    options = tf.data.Options()
    options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.DATA
    ordered = dataset.shuffle(len(labels), seed=0) if shuffle else dataset
    return ordered.batch(global_batch).prefetch(tf.data.AUTOTUNE).with_options(options)
