from tests.support.kills import survive


def test_fifty_kills_under_a_live_reader(tmp_path):
    assert survive(tmp_path, kills=50, seed=0) > 0
