"""The `tvmc` command: one module per subcommand, each a thin layer over the Python API.

They reach it as `tvm_rnn.<name>`, which imports a part only when it is used.
"""
