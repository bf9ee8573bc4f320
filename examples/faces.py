"""A game of your own: python run.py game=examples.faces.Faces"""


class Faces:
    things = ["hat", "glasses", "beard", "scarf"]

    def deal(self, rng):  # three different faces, the target first; each bit of a mask is one accessory
        masks = rng.choice(range(1, 16), 3, replace=False)
        return [" ".join(word for bit, word in enumerate(self.things) if mask >> bit & 1) for mask in masks]

    def features(self, candidate):  # only networks and environments need this
        return [word in candidate.split() for word in self.things]
