from refgame.agents import RSA, PragmaticListener, PragmaticSpeaker, load_listener, load_speaker
from refgame.experiments import play
from refgame.games import load_game

game = load_game("colors")
s0, l0 = load_speaker("s0", game), load_listener("l0", game)
s1 = PragmaticSpeaker(l0, proposer=s0, max_words=game.max_words, rsa=RSA(alpha=2))
l2 = PragmaticListener(s1, proposer=s0, max_words=game.max_words)
print(play(game, s1, l2, episodes=100)["judges"])
