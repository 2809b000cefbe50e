"""Seeded operands for the fused recurrent operators. No two sizes are equal."""

import numpy as np

from model_generators.tflite.builder import Tensor, constant
from model_generators.tflite.cells import random_bias, random_matrix
from model_generators.tflite.quantise import to_integers

BATCH, STEPS, INPUTS, UNITS, PROJECTED = 2, 4, 5, 7, 6


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


class Weights:
    def __init__(self, hybrid=False):
        self.rng, self.hybrid = np.random.default_rng(0), hybrid
        self.tolerance = 0.01 if hybrid else 1e-5

    def stored(self, values):
        if not self.hybrid:
            return constant(values, "float32")
        scale = np.abs(values).max() / 127
        return constant(to_integers(values, "int8", scale), scale=scale)

    def matrix(self, rows, columns):
        return self.stored(random_matrix(self.rng, rows, columns))

    def vector(self, size=UNITS):
        return constant(random_bias(self.rng, size), "float32")

    def gates(self, make, features):
        return [None if gate == 0 and "coupled" in features else make() for gate in range(4)]

    def lstm(self, features, inputs=INPUTS):
        """The 17 weights of one direction, and its state."""
        width = PROJECTED if "projection" in features else UNITS
        peepholes = self.gates(lambda: self.stored(random_bias(self.rng, UNITS)), features)[:3]
        weights = [
            *self.gates(lambda: self.matrix(UNITS, inputs), features),
            *self.gates(lambda: self.matrix(UNITS, width), features),
            *(peepholes if "peepholes" in features else [None] * 3),
            *self.gates(self.vector, features),
            *([self.matrix(width, UNITS), self.vector(width)] if width != UNITS else [None] * 2),
        ]
        return weights, [Tensor([BATCH, size], variable=True) for size in (width, UNITS)]

    def rnn(self, inputs=INPUTS):
        state = Tensor([BATCH, UNITS], variable=True)
        return [self.matrix(UNITS, inputs), self.matrix(UNITS, UNITS), self.vector(), state]


def sequence(width, time_major):
    return Tensor([STEPS, BATCH, width] if time_major else [BATCH, STEPS, width])
