from support import vocoder


def test_an_unknown_option_is_named_and_exits_with_2():
    assert "--nonsense" in vocoder("run", "--nonsense", status=2).stderr
