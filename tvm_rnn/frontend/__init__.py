"""Import: a model file, or Relax that a user built, becomes a graph of `rnn.*` operators."""
