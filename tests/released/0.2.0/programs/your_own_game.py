class Faces:
    things = ["hat", "glasses", "beard", "scarf"]

    def deal(self, rng):  # three different faces, the target first; each bit of a number is one thing
        numbers = rng.choice(range(1, 16), 3, replace=False)
        return [" ".join(thing for bit, thing in enumerate(self.things) if n >> bit & 1) for n in numbers]

    def features(self, candidate):  # only networks and environments need this
        return [thing in candidate.split() for thing in self.things]

from refgame.experiments import play
from refgame.games import check_game

check_game(Faces)
print(play(Faces, "s1", "l2", episodes=60)["success"])
