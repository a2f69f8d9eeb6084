from nim_game import Nim


def test_nim_conforms(assert_conforms):
    assert_conforms(Nim)
