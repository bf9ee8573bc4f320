import math

from refgame.agents import load_listener, load_speaker, pragmatic
from refgame.experiments import crossplay
from refgame.games import load_game


class Channels:
    words = ["red", "green", "blue"]

    def listen(self, candidates, message):  # a list: a weight of zero or more for each candidate
        return [math.exp(self.score(candidates, target, message)) for target in range(len(candidates))]

    def speak(self, candidates, target):
        return max(self.words, key=lambda word: self.score(candidates, target, word))

    def score(self, candidates, target, message):  # log P(message | target); only RSA needs it
        levels = dict(zip(self.words, bytes.fromhex(candidates[target][1:]), strict=True))
        return math.log((levels.get(message, 0) + 1) / (sum(levels.values()) + 3))


game = load_game("colors")
s1 = pragmatic(load_listener(Channels(), game), 1, load_speaker("s0", game), game.max_words)
print(crossplay(game, {"mine": Channels(), "s1": s1}, {"mine": Channels(), "l0": "l0"}, episodes=100)["matrix"])
