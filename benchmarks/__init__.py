"""Cost, flash and RAM of compiled models on emulated boards. Start with `benchmarks.run`."""
