"""A language model that is made on the spot, small enough to train in a test."""

import string

CHAT = """{% if tools %}<tools>{{ tools | map(attribute="function.name") | join(" ") }}</tools>{% endif %}
{%- for message in messages %}<{{ message.role[0] }}>{{ message.content[-60:] }}
{%- for call in message.tool_calls or [] %}<tool_call>{{ call.function | tojson }}</tool_call>
{%- endfor %}<end>{% endfor %}
{%- if add_generation_prompt %}<a>{% endif %}"""


def tiny_model(folder=None, window=None):
    """It reads characters, and only the end of each message."""
    import torch
    from tokenizers import Tokenizer, decoders, models
    from transformers import MistralConfig, MistralForCausalLM, PreTrainedTokenizerFast

    vocabulary = {token: at for at, token in enumerate(["<end>", *string.printable])}
    characters = Tokenizer(models.BPE(vocabulary, []))
    characters.decoder = decoders.Fuse()
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=characters, eos_token="<end>", chat_template=CHAT)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2, "num_key_value_heads": 1}
    torch.manual_seed(0)
    config = MistralConfig(
        vocab_size=len(vocabulary),
        num_hidden_layers=2,
        sliding_window=window,
        eos_token_id=0,
        initializer_range=0.2,
        **sizes,
    )
    model = MistralForCausalLM(config).eval()
    if folder:
        model.save_pretrained(folder)
        tokenizer.save_pretrained(folder)
    return model, tokenizer
