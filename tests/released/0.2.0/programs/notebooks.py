from refgame.app.notebook import ask_listener, ask_speaker, play_episodes, show

colors = ["#4080bf", "#40bfbf", "#7f8f70"]
said = ask_speaker("colors", "s1", colors, target=1)
print(said.message, said.alternatives)
picked = ask_listener("colors", "l2", colors, "teal", rsa={"alpha": 2})
print(picked.choice, picked.probabilities)

episodes = play_episodes("colors", "s0", "l0", episodes=60)
print(episodes.groupby("condition")["success"].mean())
show("colors", episodes[~episodes["success"]])
