"""Each study is a module whose `run(settings)` measures one thing and returns it as Markdown."""
