"""Trains a small CNN on MNIST in the pods of a TFJob.

The Chief saves the weights, and then writes DONE.
"""

from __future__ import annotations

import argparse
import json
import os
from pathlib import Path

import numpy as np

from trainkit import tf_config


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", help="Keras's mnist.npz; without it, each pod downloads that")
    parser.add_argument("--output", type=Path, default="/output", help="needed on the Chief alone")
    parser.add_argument("--epochs", type=int, default=os.environ.get("EPOCHS", "10"))
    parser.add_argument("--batch-size", type=int, default=64, help="for each replica")
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    task = tf_config.configure()
    strategy = tf_config.strategy()
    import tensorflow as tf

    from trainkit.examples._keras import batches, small_cnn

    if arguments.data:
        with np.load(arguments.data) as stored:
            images = stored["x_train"]
            labels = stored["y_train"]
    else:
        images, labels = tf.keras.datasets.mnist.load_data()[0]
    with strategy.scope():
        model = small_cnn((28, 28, 1))
    global_batch = arguments.batch_size * strategy.num_replicas_in_sync
    dataset = batches(images[..., None], labels, global_batch, shuffle=True)
    history = model.fit(dataset, epochs=arguments.epochs, verbose=2 if task.is_chief else 0).history
    if not np.isfinite(history["loss"]).all():
        raise SystemExit("NaN detected")
    weights = model.get_weights()
    if task.is_chief:
        np.savez(arguments.output / "weights.npz", *weights)
        (arguments.output / "history.json").write_text(json.dumps(history))
        os.sync()  # DONE must not reach the disk before they do
        (arguments.output / "DONE").touch()


if __name__ == "__main__":
    main()
