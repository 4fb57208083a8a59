"""Whole models on the stand-in, at their depth and not their width."""

from tests.cuda import launches


def test_a_token_of_llama_takes_few_launches(switch_on):
    sizes = dict(hidden_size=64, num_attention_heads=4, num_key_value_heads=2, intermediate_size=96)
    make_step = launches.llama_token(num_hidden_layers=8, vocab_size=128, **sizes)
    (eager, moved), (ours, our_moved) = launches.count(make_step, switch_on())
    assert ours <= 0.4 * eager and our_moved < moved


def test_a_step_of_gpt2_takes_fewer(switch_on):
    make_step = launches.gpt2_training((2, 8), True, n_embd=32, n_head=2, n_layer=6, vocab_size=128)
    (eager, moved), (ours, our_moved) = launches.count(make_step, switch_on())
    assert ours <= 0.55 * eager and our_moved < moved
