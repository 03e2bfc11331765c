"""The `hedgerow` CLI. Each subcommand is a module of the same name, with a `run_command` function."""
