import numpy as np
import pytest

from convolt import errors


def test_checks_give_plain_python_values():
    assert type(errors.whole("n", np.int64(3))) is int
    assert type(errors.positive("x", np.float32(0.5))) is float
    assert errors.flag("on", np.True_) is True
    assert errors.pair("size", 3) == (3, 3)
    assert errors.pair("size", np.array([2, 5])) == (2, 5)


@pytest.mark.parametrize(
    ("check", "value"),
    [
        *[(errors.whole, value) for value in (0, 2.0, True, "3", None, 2**70)],
        *[(errors.pair, value) for value in (0, (1, 2, 3), (1, 0), (), "33", np.array(1.5))],
        *[(errors.positive, value) for value in (0, np.nan, np.inf, 10**400, "1", True)],
        *[(errors.fraction, value) for value in (1, -0.1)],
        (errors.flag, "no"),
    ],
)
def test_a_refusal_names_the_argument(check, value):
    with pytest.raises(ValueError, match=r"^Conv: size must be .*, not "):
        check("Conv: size", value)


def test_a_number_is_told_its_bounds():
    with pytest.raises(ValueError, match=r"a finite number, at least 0 and below 1, not 1\.5"):
        errors.fraction("rate", 1.5)


def test_a_choice_ignores_case_and_suggests_the_nearest():
    options = ("relu", "hard_swish")
    assert errors.choice("activation", "HardSwish", options) == "hard_swish"
    with pytest.raises(ValueError, match=r"not 'rleu'\. Did you mean 'relu'\?"):
        errors.choice("activation", "rleu", options)
    with pytest.raises(ValueError, match=r"one of relu, hard_swish, not 7$"):
        errors.choice("activation", 7, options)
