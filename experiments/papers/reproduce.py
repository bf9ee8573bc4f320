"""The entry point of `task=reproduce`, which recomputes a game's published tables with this project's agents."""

from refgame.experiments.fingerprints import compute_settings_fingerprint
from refgame.experiments.registry import load_game_baselines
from refgame.experiments.result_types import PaperResults
from refgame.experiments.run_folder import RunFolder
from refgame.games import Game, InputError
from refgame.utils.config import bind_settings
from refgame.utils.devices import resolve_device

from .settings import ReproduceSettings


def reproduce_tables(game: Game, settings: ReproduceSettings, run_folder: RunFolder) -> PaperResults:
    """Return the results of the `Reproduction` of `game`, or the saved results if `run_folder` is finished."""
    reproduction = load_game_baselines(game.kit).get_reproduction()
    if reproduction is None:
        raise InputError(f"game={game.name} has no published tables to reproduce")
    compute_results = bind_settings(
        reproduction.compute_results,
        settings,
        ["split", "recipe", "regions", "photos"],
        f"the tables of game={game.name}",
    )
    device = resolve_device(settings.device, "reproduce" in game.kit.on_cpu)
    if saved_results := run_folder.begin("reproduce", compute_settings_fingerprint(game, settings)):
        return saved_results
    return compute_results(game, run_folder, settings.seed, device)
