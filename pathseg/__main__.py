from pathseg.cli.main import run

run()
