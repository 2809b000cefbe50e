"""The Project API server (protocol 1) that every template shares.

Any TVM client may start it with its own Python, where tvm-rnn need not be installed. So a template
takes `tvm_rnn` from where it was shipped, and a generated project carries the modules that it uses.
"""

import sys
from importlib import import_module, util
from pathlib import Path

if sys.version_info < (3, 10):  # noqa: UP036
    sys.exit(f"The Project API server needs Python 3.10 or later, which {sys.executable} is not.")

_HERE = Path(__file__).resolve().parent

# In a project, a checkout and a wheel. The other packages there may be for another Python.
for _home in (_HERE, *_HERE.parents[1:3]):
    if (_home / "tvm_rnn/targets/cores.json").is_file():
        sys.path.insert(0, str(_home))
        import_module("tvm_rnn")
        del sys.path[0]
        break
if not util.find_spec("tvm_rnn"):
    sys.exit(f"This copy of a template needs tvm-rnn. Run: {sys.executable} -m pip install tvm-rnn")
