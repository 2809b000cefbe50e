"""Train a GRU that reads a handwritten digit row by row, and export it for demo.py.

Its two products, digits_gru.tflite and digits_held_out.npz, are committed. To make them again,
in an environment apart from tvm-rnn's:

    pip install tensorflow-cpu==2.19.1 scikit-learn
    python examples/train_digits.py

The images are scikit-learn's copy of "Optical Recognition of Handwritten Digits", created by
E. Alpaydin and published in the UCI Machine Learning Repository.
"""

# The project's own environment, where mypy runs, has none of the training packages.
# mypy: disable-error-code="import-not-found, import-untyped"

from __future__ import annotations

from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

HERE = Path(__file__).resolve().parent
SEED = 0
HIDDEN = 32
DARKEST_PIXEL = 16


def build_network(batch_size: int | None) -> keras.Model:
    return keras.Sequential(
        [
            keras.Input((8, 8), batch_size=batch_size, name="rows"),
            keras.layers.GRU(HIDDEN, unroll=True),
            keras.layers.Dense(10, activation="softmax"),
        ]
    )


def main() -> None:
    keras.utils.set_random_seed(SEED)
    tf.config.experimental.enable_op_determinism()

    data = load_digits()
    images = (data.images / DARKEST_PIXEL).astype(np.float32)
    train_images, test_images, train_digits, test_digits = train_test_split(
        images, data.target, test_size=0.2, stratify=data.target, random_state=SEED
    )

    network = build_network(batch_size=None)
    network.compile(
        keras.optimizers.Adam(0.005), "sparse_categorical_crossentropy", metrics=["acc"]
    )
    network.fit(train_images, train_digits, epochs=60, verbose=2)
    _, accuracy = network.evaluate(test_images, test_digits, verbose=0)
    print(f"Accuracy on {len(test_digits)} held-out images: {accuracy:.1%}")

    # Firmware classifies one image at a time, and a fixed batch makes every shape static.
    deployed = build_network(batch_size=1)
    deployed.set_weights(network.get_weights())
    converter = tf.lite.TFLiteConverter.from_keras_model(deployed)
    (HERE / "digits_gru.tflite").write_bytes(converter.convert())
    np.savez_compressed(
        HERE / "digits_held_out.npz",
        images=test_images,
        digits=test_digits.astype(np.uint8),
        keras_probabilities=network.predict(test_images, verbose=0),
    )


if __name__ == "__main__":
    main()
