"""`python -m tvm_rnn` is `tvmc`."""

import sys

from tvm_rnn.cli.main import main

sys.exit(main())
