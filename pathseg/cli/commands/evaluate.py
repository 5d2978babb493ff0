"""`pathseg evaluate`."""

import json
from argparse import Namespace

from pathseg.cli.commands.common import collect_dataset_sections, collect_overrides, start_method
from pathseg.cli.output.log import log_event
from pathseg.cli.output.progress import PhaseDisplay
from pathseg.cli.output.tables import print_table
from pathseg.evaluation.api import create_evaluation_task
from pathseg.evaluation.evaluator import evaluate_model
from pathseg.evaluation.html_report import SCORE_PAGE_FILE
from pathseg.evaluation.tables import build_score_tables, format_headline


def run_command(options: Namespace) -> int:
    """Score a model on a data set, and print the scores as tables or as JSON."""
    overrides = collect_overrides(options, **collect_dataset_sections(options))
    task = create_evaluation_task(options.config, overrides)
    start_method(task.method)
    with PhaseDisplay() as display:
        scores = evaluate_model(
            task, options.dataset, display, split=options.split, output_directory=options.out
        )
    if options.json:
        print(json.dumps(scores, indent=2))
    else:
        print(format_headline(scores))
        for table in build_score_tables(scores, brief=True):
            print(f"\n{table.title}")
            print_table(table.header, table.rows)
    if options.out:
        score_page = options.out / SCORE_PAGE_FILE
        log_event("notice", f"All scores and the worst cases are in {score_page}")
    return 0
