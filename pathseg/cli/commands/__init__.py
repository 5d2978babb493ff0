"""One module per command, each with `run_command(options)`, which returns the exit status.

Only the module of the chosen command is imported, so that no command pays for another's imports.
`batch`, `dry_run` and `common` hold what several commands share.
"""
