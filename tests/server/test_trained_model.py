"""What only a trained model can show. Skipped where the hub cannot be reached."""

import openai
import pytest
from helpers import BUILD

from tools.conversation import message, user
from tools.get_model import HubError, smollm


@pytest.fixture(scope="module")
def model():
    try:
        return smollm("360M", "Q4_K_M", BUILD)
    except HubError as error:
        pytest.skip(str(error))


def test_the_openai_client_holds_a_sensible_streamed_chat(serve, model):
    client = openai.OpenAI(base_url=serve(None, "-c", 2048, model=model).url + "/v1", api_key="none")
    chat, history = [message("system", "Answer in one sentence.")], 0
    for question, expected in [
        ("What is the capital of France?", "Paris"),
        ("And what is the capital of Germany?", "Berlin"),
        ("Which country did I ask about first?", "France"),
    ]:
        chat.append(user(question))
        *chunks, last = client.chat.completions.create(
            model="any",
            messages=chat,
            temperature=0,
            max_tokens=60,
            stream=True,
            stream_options={"include_usage": True},
        )
        answer = "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
        assert expected in answer
        assert chunks[-1].choices[0].finish_reason == "stop"
        assert last.usage.prompt_tokens_details.cached_tokens >= history
        history = last.usage.total_tokens - 1
        chat.append(message("assistant", answer))
