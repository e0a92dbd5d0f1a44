import pytest
import torch
from support import recipe

from vocoderlib.errors import DataError
from vocoderlib.model_io.weights import folded, load_weights, with_old_weight_norm
from vocoderlib.models.network import Network

FORMS = {
    "as trained": lambda state: state,
    "folded": folded,
    "old weight norm": lambda state: with_old_weight_norm(folded(state)),
}


def new_generator():
    return Network(recipe("tiny")).generator


@pytest.mark.parametrize("form", FORMS)
def test_weights_load_in_every_form(form):
    state = new_generator().state_dict()
    generator = new_generator()
    load_weights(generator, FORMS[form](state), "x")
    torch.testing.assert_close(folded(generator.state_dict()), folded(state))


def test_a_missing_weight_is_named():
    state = new_generator().state_dict()
    del state["conv_pre.bias"]
    with pytest.raises(DataError, match=r"lacks conv_pre\.bias"):
        load_weights(new_generator(), state, "x")
