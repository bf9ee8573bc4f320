from refgame.app.notebook import ask_listener, ask_speaker, play_episodes, show

colors = ["#4f8fb0", "#2060df", "#b0704f"]
ask_speaker("colors", "s0", colors, target=0)

ask_listener("colors", "l0", colors, "blue")

things = ["blue square", "blue circle", "green square"]
ask_listener("objects", "l0", things, "blue")

ask_speaker("objects", "s1", things, target=1).alternatives

ask_listener("objects", "l2", things, "blue")

[ask_listener("objects", "l2", things, "blue", rsa={"alpha": alpha}).probabilities[0] for alpha in (1, 3, 10)]

episodes = play_episodes("colors", "s0", "l0", episodes=60)
episodes.groupby("condition")["success"].mean()

show("colors", episodes[~episodes["success"]], 6)

from refgame.experiments import play

for speaker in ("s0", "s1"):
    results = play("colors", speaker, "l0", episodes=60)
    print(f"{speaker}: {results['success']:.0%} with l0, {results['judged_success']:.0%} with the judges")

import pandas as pd

from refgame.experiments import fit

answers = pd.DataFrame({"message": ["circle"] * 36 + ["blue"] * 4})
answers = answers.assign(target="blue circle", distractor1="blue square", distractor2="green square")
fitted = fit("objects", "s1", rounds=answers, fit=["alpha"])
fitted["fitted"], fitted["fitted_ci95"]

class Pizzas:
    def deal(self, rng):
        return list(rng.choice(["cheese", "cheese olives", "olives onions", "cheese onions"], 3, replace=False))


play(Pizzas, "s1", "l2", episodes=60)["success"]
