from refgame.experiments import RunFolder, finetune
from refgame.games import load_game

with RunFolder("runs/short") as folder:
    results = finetune(load_game("colors"), folder, partners=["l0"], episodes=2048)
    folder.finish(results)
print(results["before"]["judged_success"], results["judged_success"])
