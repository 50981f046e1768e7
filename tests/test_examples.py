import pytest

from examples import action_recognition


@pytest.mark.gpu
def test_actions_are_learnt_from_their_labels():
    assert action_recognition.main() >= 0.95


@pytest.mark.gpu
def test_actions_are_not_learnt_from_shuffled_labels():
    assert action_recognition.main(shuffle_labels=True) < 0.25


def test_the_action_example_runs_to_its_end(capsys):
    accuracy = action_recognition.main(videos=4, epochs=1)
    assert f"held-out frame accuracy {accuracy:.1%}" in capsys.readouterr().out
