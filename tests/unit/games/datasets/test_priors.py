"""Invalid prior columns are rejected."""

import pytest

from refgame.games import InputError, load_game, read_rounds


@pytest.mark.parametrize(
    ("header", "cells", "expected_message"),
    [
        ("prior_target", "1", "no column prior_distractor1"),
        ("target_prior,distractor1_prior", "1,1", "_prior'.* prior_target"),
        ("prior0,prior1", "1,1", "'prior0'.* prior_target"),
        ("prior_target,prior_distractor1", "1,", "row 2: prior_distractor1 is ''"),
        ("prior_target,prior_distractor1", "-1,2", "row 2: prior_target is '-1'.*non-negative"),
        ("prior_target,prior_distractor1", '"1,200",2', "row 2: prior_target is '1,200'.*separator"),
        ("prior_target,prior_distractor1", "20%,80", "row 2: .*percentages"),
        ("prior_target,prior_distractor1", "0,0", "row 2: every prior is 0"),
    ],
)
def test_invalid_prior_is_rejected(tmp_path, header, cells, expected_message):
    path = tmp_path / "faces.csv"
    path.write_text(f"target,distractor1,{header}\nhat,glasses,{cells}\n")
    with pytest.raises(InputError, match=f"faces.csv.*{expected_message}"):
        read_rounds(load_game("objects"), path)
