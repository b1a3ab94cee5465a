"""Trains a small CNN on CIFAR-10 with MultiWorkerMirroredStrategy, in the pods of a TrainJob."""

from __future__ import annotations

import argparse
import os

from trainkit import cifar10, tf_config


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="/workspace/data/cifar-10-batches-py")
    parser.add_argument("--epochs", type=int, default=os.environ.get("EPOCHS", "10"))
    parser.add_argument("--batch-size", type=int, default=64, help="for each replica")
    parser.add_argument(
        "--backup", help="a folder that all workers share, from which a restarted gang resumes"
    )
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    task = tf_config.configure()
    strategy = tf_config.strategy()
    import tensorflow as tf

    from trainkit.examples._keras import batches, small_cnn

    def dataset(*, train: bool) -> object:
        images, labels = cifar10.load(arguments.data, train=train)
        global_batch = arguments.batch_size * strategy.num_replicas_in_sync
        return batches(images.transpose(0, 2, 3, 1), labels, global_batch, shuffle=train)

    with strategy.scope():
        model = small_cnn((32, 32, 3))
    callbacks = []
    if arguments.backup:
        callbacks.append(tf.keras.callbacks.BackupAndRestore(arguments.backup))
    model.fit(
        dataset(train=True),
        epochs=arguments.epochs,
        callbacks=callbacks,
        verbose=2 if task.is_chief else 0,
    )
    # This is a collective, so every worker takes part.
    _loss, accuracy = model.evaluate(dataset(train=False), verbose=0)
    if task.is_chief:
        print(f"test accuracy {accuracy:.3f} on {task.workers} workers", flush=True)


if __name__ == "__main__":
    main()
