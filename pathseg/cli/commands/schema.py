"""`pathseg schema`."""

import json
from argparse import Namespace

from pathseg.results.summary import generate_schema


def run_command(_: Namespace) -> int:
    """Print the JSON Schema of summary.json."""
    print(json.dumps(generate_schema(), indent=2, ensure_ascii=False))
    return 0
