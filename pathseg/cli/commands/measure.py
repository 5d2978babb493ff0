"""`pathseg measure`."""

from argparse import Namespace

import pyarrow

from pathseg.cli.commands.common import load_command_settings
from pathseg.cli.output.log import log_event, log_options
from pathseg.cli.output.progress import PhaseDisplay
from pathseg.cli.output.tables import print_table
from pathseg.measurement.cohort import measure_cohort
from pathseg.measurement.endpoints import summarise_endpoints
from pathseg.results.file_names import MEASUREMENT_TABLES
from pathseg.settings.schema import MeasurementSettings
from pathseg.utils.allocator import enable_memory_reuse


def run_command(options: Namespace) -> int:
    """Measure the stored results of a directory. The status is 1 if an input was not measured."""
    section = {name: getattr(options, name, None) for name in MeasurementSettings.model_fields}
    settings = load_command_settings(
        options, measurement=section, ihc={"thresholds": options.thresholds}
    )
    enable_memory_reuse()
    with PhaseDisplay() as display:
        cohort = measure_cohort(options.out, settings, display)
    file_names = [name for name in MEASUREMENT_TABLES if (options.out / name).exists()]
    measured_count = cohort.input_count - len(cohort.failed_inputs)
    if not log_options.is_json:
        _print_endpoints(cohort.tables.wide)
    log_event(
        "measure",
        f"Measured {measured_count} of {cohort.input_count} inputs. {options.out} has "
        f"{', '.join(file_names)}. For research use; not a medical device.",
        files=file_names,
        failed=cohort.failed_inputs,
    )
    return 1 if cohort.failed_inputs else 0


def _print_endpoints(wide_table: pyarrow.Table) -> None:
    """Print each endpoint's value or, over several slides or cores, its median and range."""
    is_cohort = len(wide_table) > 1
    for group, summaries in summarise_endpoints(wide_table).items():
        rows = []
        for summary in summaries:
            row = [summary.name, _format_value(summary.median)]
            if is_cohort:
                value_range = " to ".join(map(_format_value, (summary.minimum, summary.maximum)))
                row += [value_range, str(summary.value_count)]
            rows.append(row)
        title = f"endpoint ({group})" if group else "endpoint"
        print_table([title, *(["median", "range", "n"] if is_cohort else ["value"])], rows)


def _format_value(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
