from .cluster import start_ray as start_ray
from .learning.finetune import finetune as finetune
from .playing.play import crossplay as crossplay
from .playing.play import play as play
from .run_folder import RunFolder as RunFolder
from .supervised.train import train as train
