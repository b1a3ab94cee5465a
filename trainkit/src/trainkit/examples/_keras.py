"""What the TensorFlow examples share. Importing this imports TensorFlow."""

from __future__ import annotations

import numpy as np
import tensorflow as tf


def small_cnn(shape: tuple[int, ...]) -> tf.keras.Model:
    layers = tf.keras.layers
    model = tf.keras.Sequential(
        [
            layers.Rescaling(1 / 127.5, -1, input_shape=shape),
            layers.Conv2D(16, 4, strides=2, activation="relu"),
            layers.Conv2D(32, 4, strides=2, activation="relu"),
            layers.MaxPool2D(),
            layers.Flatten(),
            layers.Dense(10),
        ]
    )
    loss = tf.keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile("adam", loss, ["accuracy"])
    return model


def batches(
    images: np.ndarray, labels: np.ndarray, global_batch: int, *, shuffle: bool
) -> tf.data.Dataset:
    """Every worker reads the same order and takes its part of each batch.

    So all make the same number of steps.
    """
    dataset = tf.data.Dataset.from_tensor_slices((images, labels))
    options = tf.data.Options()
    options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.DATA
    if shuffle:
        dataset = dataset.shuffle(len(labels), seed=0)
    return dataset.batch(global_batch).prefetch(tf.data.AUTOTUNE).with_options(options)
