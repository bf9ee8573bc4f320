import pandas

from refgame.experiments import play

row = {"target": "blue square", "distractor1": "blue circle", "distractor2": "green square", "message": "blue"}
print(1 / play("objects", "human", "l2", rounds=pandas.DataFrame([row]))["perplexity"])  # P(target) = 0.6
