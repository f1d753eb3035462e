"""A command's --help, with its options in titled groups and the common ones first."""

from typing import Any

import click

# Every option by its name in Python, in the order in which the help shows them.
GROUPS = {
    "The model": "loss params classes positive reference intercept standardize degree "
    "label_smoothing class_weight",
    "The penalty": "penalty l2 l1 l1_ratio count regulariser strength penalty_factors centre "
    "bounds",
    "The search": "folds rule refit screen trials seeds prune extend keep_models",
    "Held-out rows": "test test_labels test_fraction split validation validation_labels "
    "validation_fraction group order split_seed",
    "Scores and decisions": "metric threshold calibrate",
    "The solver": "solver tol max_iterations backtracking gradient start seed",
    "Stochastic gradient descent": "lr batch_size epochs steps optimizer momentum weight_decay "
    "schedule sampling no_shuffle augment epoch",
    "Watching the training": "record record_at callback",
    "Columns": "target labels features drop categorical text weight weight_kind offset gaps",
    "Reading a file": "format sheet header_row separator encoding decimal date_order missing case "
    "stray_rows",
    "Devices and machines": "device max_memory coordinator processes process_id slurm",
}


class Command(click.Command):
    """A command whose help lists its `common` options first, and the rest by `GROUPS`."""

    def __init__(self, *args: Any, common: str, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.common = common.split()

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        options = {one.name: one for one in self.get_params(ctx) if isinstance(one, click.Option)}
        groups = {"Common options": [*self.common, "as_json"]}
        groups |= {title: names.split() for title, names in GROUPS.items()}
        for title, names in [*groups.items(), ("Other options", list(options))]:
            records = [options.pop(name).get_help_record(ctx) for name in names if name in options]
            if records:
                with formatter.section(title):
                    formatter.write_dl(list(filter(None, records)))
