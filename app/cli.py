"""The command line: parses `KEY=VALUE` arguments and runs the task. No other module uses Hydra."""

import io
import os
import re
import signal
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn, get_origin

from refgame.utils.errors import InputError, is_user_exception, replace_unprintable_characters, summarize_error
from refgame.utils.process_tuning import configure_process_memory

from .config import ParsedCommand, format_help, get_all_setting_specs
from .tasks import import_task_function

_SWEEP_FUNCTION_PATTERN = re.compile(r"(choice|range|sort|shuffle|int|float|str)\(.*\)")
_TOP_LEVEL_COMMA_PATTERN = re.compile(r",(?![^\[]*\])")  # a comma outside square brackets
_RESEARCH_PACKAGES = ("gymnasium", "pandas", "pettingzoo", "ray")  # as in requirements/research.txt


def main() -> None:
    """Run the command in `sys.argv`. The exit status is 2 for invalid input or an I/O error, and 130 if interrupted."""
    arguments = sys.argv[1:]
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a character that the terminal cannot encode must not abort a run
    if "-h" in arguments or "--help" in arguments:
        print(format_help())
    elif "--version" in arguments:
        from importlib import metadata

        print("refgame", metadata.version("refgame"))
    else:
        with _exit_on_expected_errors(), _handle_termination_signals():
            configure_process_memory()
            _run_jobs(arguments)


@contextmanager
def _handle_termination_signals() -> Iterator[None]:
    """Raise KeyboardInterrupt on SIGTERM and SIGHUP. A signal that is already ignored, as under nohup, stays so."""
    signal_numbers = (signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM))  # Windows has no SIGHUP
    previous_handlers = {
        signal_number: signal.getsignal(signal_number)
        for signal_number in signal_numbers
        if signal.getsignal(signal_number) != signal.SIG_IGN
    }

    def raise_interrupt(signal_number: int, frame: Any) -> None:
        if signal_number != signal.SIGTERM:
            # A closing terminal sends SIGHUP twice, and the second must not interrupt the cleanup.
            signal.signal(signal_number, signal.SIG_IGN)
        raise KeyboardInterrupt

    for signal_number in previous_handlers:
        signal.signal(signal_number, raise_interrupt)
    try:
        yield
    finally:
        for signal_number, handler in previous_handlers.items():
            signal.signal(signal_number, handler or signal.SIG_DFL)


@contextmanager
def _exit_on_expected_errors() -> Iterator[None]:
    """Exit with a one-line message on an interrupt, invalid input, a missing optional package or an I/O error.

    An import or I/O error in user code propagates with its traceback.
    """
    try:
        yield
    except KeyboardInterrupt as error:
        _exit_with_error(_append_notes("interrupted", error), exit_status=130)
    except InputError as error:
        _exit_with_error(str(error))
    except ModuleNotFoundError as error:
        package = (error.name or "").partition(".")[0]
        if package not in _RESEARCH_PACKAGES or is_user_exception(error):
            raise
        _exit_with_error(f"this command requires {package}, which `make play` does not install: run `make install`")
    except OSError as error:
        if is_user_exception(error):
            raise
        message = error.strerror or str(error)
        if error.filename:
            message = f"{error.filename}: {error.strerror}"
        _exit_with_error(_append_notes(message, error))


def _append_notes(message: str, error: BaseException) -> str:
    return ". ".join([message, *getattr(error, "__notes__", [])])


def _exit_with_error(message: str, exit_status: int = 2) -> NoReturn:
    print("error:", replace_unprintable_characters(message), file=sys.stderr)
    sys.exit(exit_status)


def _run_jobs(arguments: list[str]) -> None:
    """Pass `arguments` to Hydra, which calls `_run_job` once, or once for each combination of a sweep."""
    import hydra
    from hydra.core.config_store import ConfigStore
    from hydra.errors import HydraException

    is_sweep = "-m" in arguments or "--multirun" in arguments
    overrides = [_to_hydra_override(argument, is_sweep) for argument in arguments if _is_override(argument)]
    flags = [argument for argument in arguments if not _is_override(argument)]
    if flags and not flags[0].startswith("-"):
        raise InputError(f"{flags[0]!r} is not of the form KEY=VALUE: see --help")
    ConfigStore.instance().store("refgame", {}, replace=True)
    os.environ["HYDRA_FULL_ERROR"] = "1"  # Hydra then re-raises exceptions instead of printing them
    sys.path.append(str(Path.cwd()))  # for import paths of user classes
    # Each run creates its own output directory, so Hydra's is temporary and its logging is disabled.
    with tempfile.TemporaryDirectory() as hydra_directory:
        hydra_overrides = [
            f"hydra.run.dir={_quote_value(hydra_directory)}",
            f"hydra.sweep.dir={_quote_value(hydra_directory)}",
            "hydra/job_logging=none",
            "hydra/hydra_logging=none",
            "hydra.output_subdir=null",
        ]
        sys.argv[1:] = [*overrides, *hydra_overrides, *flags]
        try:
            hydra.main(None, "refgame")(_run_job)()
        except HydraException as error:
            message = summarize_error(error)
            if cause := error.__cause__ or error.__context__:
                message += f": {summarize_error(cause)}"
            raise InputError(message) from None


def _is_override(argument: str) -> bool:
    return "=" in argument and not argument.startswith("-")


def _to_hydra_override(argument: str, is_sweep: bool) -> str:
    """Convert a `KEY=VALUE` argument to Hydra's syntax. The value is quoted, so a path can contain any character.

    Dots in the key become `__`, which keeps Hydra's config flat.
    """
    key, _, value = argument.partition("=")
    if key.startswith("hydra"):
        return argument
    key = key.lstrip("+")
    spec = get_all_setting_specs().get(key.lower())
    if not value:
        raise InputError(f"{key}= needs a value")
    if not re.fullmatch(r"[\w.-]+", key):
        raise InputError(f"{argument!r} is not of the form KEY=VALUE")

    is_hydra_syntax = value == "null" or (is_sweep and _SWEEP_FUNCTION_PATTERN.fullmatch(value))
    if not is_hydra_syntax:
        # `speakers=s0,s1` is one list even in a sweep.
        is_bare_list = spec is not None and get_origin(spec.value_type) is list and "[" not in value
        sweep_values = _TOP_LEVEL_COMMA_PATTERN.split(value) if is_sweep and not is_bare_list else [value]
        value = ",".join(map(_quote_value, sweep_values))
    if spec is not None:  # the keys of a user's game are case-sensitive
        key = key.lower()
    return f"++{key.replace('.', '__')}={value}"


def _quote_value(value: str) -> str:
    """Return `value` as a quoted Hydra string without interpolation, unless it is quoted already."""
    from hydra.core.override_parser.types import Quote, QuotedString

    if len(value) > 1 and value[0] == value[-1] and value[0] in "'\"":
        return value
    return QuotedString(value.replace("${", r"\${"), Quote.single).with_quotes()


@_exit_on_expected_errors()  # in a sweep, Hydra would defer an exception until the last job has run
def _run_job(config: Any) -> None:
    """Run the task for `config`, Hydra's flat `DictConfig` of one job."""
    from hydra.core.hydra_config import HydraConfig
    from hydra.types import RunMode
    from omegaconf import OmegaConf

    values: Any = OmegaConf.to_container(config, resolve=True)
    overrides = {key.replace("__", "."): value for key, value in values.items() if value is not None}
    hydra_config = HydraConfig.get()
    if hydra_config.mode == RunMode.MULTIRUN:
        job_index = hydra_config.job.num
        print(f"\nJob {job_index}:", *(f"{key}={value}" for key, value in overrides.items()))
        if "out" in overrides:
            _set_job_directory(overrides, job_index)
    command = ParsedCommand.from_overrides(overrides)

    from .run import TaskRunner  # imports PyTorch, so only after the settings are validated

    run_task = import_task_function(command.common_settings.task)
    run_task(TaskRunner(command))


def _set_job_directory(overrides: dict[str, Any], job_index: int) -> None:
    """Replace the sweep's `out` in `overrides` with the subdirectory of job `job_index`."""
    sweep_directory = Path(overrides["out"])
    if (sweep_directory / "settings.json").exists():
        raise InputError(f"out={overrides['out']} already contains a run: use a new directory for the sweep")
    job_directory = sweep_directory / str(job_index)
    overrides["out"] = str(job_directory)
    if not (job_directory / "settings.json").exists():
        overrides.pop("resume", None)  # the sweep was interrupted before this job started
