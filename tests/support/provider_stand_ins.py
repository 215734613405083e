"""Servers on loopback that behave as the providers document. Each plays `Counting`: up twice, and then submit."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

from toys import Counting

from envrig import play
from envrig.agents.llm import LlmAgent
from envrig.models.endpoints import endpoint_of, model_access
from envrig.models.model import ModelConfig, RoleModel
from envrig.models.templates import load_prompts
from envrig.params import LlmParams
from envrig.runner.budget import Budget
from envrig.runner.gateway import ModelGateway
from envrig.runner.journal import Journal
from envrig.utils.identity import digest

KEY = "sk-test-0123456789abcdef"


class RefusedError(Exception):
    def __init__(self, status, message, **more):
        self.answer = status, {"error": {"message": message, **more}}


@contextmanager
def serving(routes):
    """`routes` maps a path to a function of the body and the headers. Yields the address and the requests."""
    served = SimpleNamespace(requests=[])

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
            served.requests.append(
                SimpleNamespace(path=(path := self.path.partition("?")[0]), body=body, headers=self.headers)
            )
            try:
                status, answer = (200, routes[path](body, self.headers)) if path in routes else (404, "Not found")
            except RefusedError as refusal:
                status, answer = refusal.answer
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode())

        do_GET = do_POST

        def log_message(self, *said):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        served.url = f"http://127.0.0.1:{server.server_port}"
        try:
            yield served
        finally:
            server.shutdown()


def play_with(env=None, task="to-2", journal=None, max_steps=50, **settings):
    """The built-in agent, through the gateway and the real client. Gives the episode and its calls."""
    llm = LlmParams(**settings)
    access = model_access({"agent": llm}, {"agent": endpoint_of(llm)}, Budget())
    gateway = ModelGateway(journal or Journal(Path(":memory:")), access)
    agent = LlmAgent(RoleModel(ModelConfig.of("agent", llm, load_prompts("agent", Path("no overrides")))))
    episode = play(agent, env or Counting(), task, max_steps=max_steps, ask=lambda asked: gateway.call("job", asked))
    return episode, gateway.take_used()


def next_call(body):
    if "`ready`" in json.dumps(body):
        return "ready", {}
    return "do", {"text": "submit" if "At 2." in json.dumps(body) else "up"}


def require(condition, message, status=400):
    if not condition:
        raise RefusedError(status, message)


def completion(message, tokens, **more):
    choice = {"message": {"role": "assistant", **message}, "finish_reason": "stop"}
    return {"choices": [choice], "usage": {"prompt_tokens": tokens, "completion_tokens": 20}, **more}


def chat(body, headers, call=None, message=None):
    replies = [each for each in body["messages"] if each["role"] == "assistant"]
    name, args = next_call(body)
    function = {"name": name, "arguments": json.dumps(args)}
    calls = [{"id": f"c{len(replies)}", "type": "function", "function": function, **(call or {})}]
    said = {"tool_calls": calls} if "tools" in body else {"content": f"<action>{args.get('text')}</action>"}
    return completion(said | (message or {}), len(str(body)) // 4)


def openai_chat(body, headers):
    require("tools" not in body, "Function tools with reasoning_effort are not supported. Please use /v1/responses.")
    require("temperature" not in body, "Unsupported value: 'temperature'")
    return chat(body, headers)


def responses(body, headers):
    require(headers["Authorization"] == f"Bearer {KEY}", "Incorrect API key", 401)
    for name in ("seed", "messages", "temperature", "max_tokens"):
        require(name not in body, f"Unsupported parameter: '{name}'")
    items = body["input"]
    calls = [at for at, each in enumerate(items) if each.get("type") == "function_call"]
    for at in calls:
        require(not items[at].get("id") or items[at - 1].get("type") == "reasoning", "A call lacks its reasoning item.")
        require(items[at + 1].get("call_id") == items[at]["call_id"], "No tool output found for function call.")
    for each in items:
        require(
            each.get("type") != "reasoning" or body.get("store", True) or each.get("encrypted_content"), "Not stored."
        )
    name, args = next_call(body)
    thought = {
        "type": "reasoning",
        "id": f"rs_{len(calls)}",
        "summary": [{"type": "summary_text", "text": "Count on."}],
    }
    thought["encrypted_content"] = (
        f"sealed{len(calls)}" * 500 if "reasoning.encrypted_content" in body.get("include", ()) else None
    )
    call = {
        "type": "function_call",
        "id": f"fc_{len(calls)}",
        "call_id": f"c{len(calls)}",
        "name": name,
        "arguments": json.dumps(args),
    }
    text = {"type": "message", "id": "msg_0", "role": "assistant", "status": "completed"}
    text["content"] = [{"type": "output_text", "text": "Ready.", "annotations": []}]
    usage = {"input_tokens": 1000, "input_tokens_details": {"cached_tokens": 600, "cache_write_tokens": 300}}
    usage |= {"output_tokens": 50, "output_tokens_details": {"reasoning_tokens": 30}, "total_tokens": 1050}
    head = {"id": "resp_0", "object": "response", "created_at": 1, "model": body["model"], "status": "completed"}
    return head | {"output": [thought, call if body.get("tools") else text], "usage": usage}


class Messages:
    """Caches up to each breakpoint, and ties each thinking block to all that came before it."""

    def __init__(self):
        self.cached = set()

    def __call__(self, body, headers):
        require(headers["Authorization"] == f"Bearer {KEY}", "invalid key", 401)
        require(headers["anthropic-version"] and body.get("max_tokens"), "A field is required.")
        for name in ("seed", "temperature"):
            require(name not in body, f"{name}: Extra inputs are not permitted")
        system = body.get("system") or []
        blocks = [*body.get("tools", ()), *([{"text": system}] if isinstance(system, str) else system)]
        for message in body["messages"]:
            blocks += message["content"]
        plain = [{key: value for key, value in each.items() if key != "cache_control"} for each in blocks]
        for at, block in enumerate(plain):
            require(block.get("type") != "thinking" or block["signature"] == digest(plain[:at]), "Invalid `signature`.")
        marks = [at + 1 for at, each in enumerate(blocks) if "cache_control" in each] + [len(blocks)] * (
            "cache_control" in body
        )
        require(len(marks) <= 4, "A maximum of 4 blocks with cache_control may be provided.")
        read, written, whole = (
            len(str(plain[:end])) // 4
            for end in (
                max(end for end in range(max(marks, default=0) + 1) if not end or digest(plain[:end]) in self.cached),
                max(marks, default=0),
                len(plain),
            )
        )
        self.cached.update(digest(plain[:end]) for end in marks)
        name, args = next_call(body)
        thinking = {"type": "thinking", "thinking": "Count on.", "signature": digest(plain)}
        call = {"type": "tool_use", "id": f"toolu_{len(plain)}", "name": name, "input": args}
        usage = {
            "input_tokens": whole - written,
            "cache_read_input_tokens": read,
            "cache_creation_input_tokens": written - read,
        }
        head = {
            "id": "msg_0",
            "type": "message",
            "role": "assistant",
            "model": body["model"],
            "stop_reason": "tool_use",
        }
        content = [thinking, call if body.get("tools") else {"type": "text", "text": "Ready."}]
        return head | {"content": content, "usage": usage | {"output_tokens": 20}}


def gemini(body, headers):
    require("seed" not in body, 'Invalid JSON payload received. Unknown name "seed": Cannot find field.')
    signed = {"extra_content": {"google": {"thought_signature": "abc"}}}
    calls = [call for message in body["messages"] for call in message.get("tool_calls", ())]
    require(all(signed.items() <= call.items() for call in calls), "Function call is missing a thought_signature.")
    return chat(body, headers, call=signed)


def deepseek(body, headers):
    replies = [each for each in body["messages"] if each["role"] == "assistant"]
    require(all("reasoning_content" in each for each in replies), "The reasoning_content must be passed back.")
    if len(body["messages"]) == 2:
        return completion({"content": "I will begin.", "reasoning_content": "Plan."}, 100)
    return chat(body, headers, message={"reasoning_content": "Count on."})


def openrouter(body, headers):
    require("tools" not in body, "No endpoints found that support tool use.", 404)
    return chat(body, headers)


def litellm(body, headers):
    require("seed" not in body, "litellm.UnsupportedParamsError: anthropic does not support parameters: ['seed']")
    require(all("provider_parts" not in each for each in body["messages"]), "Extra inputs are not permitted")
    return chat(body, headers)


def limited(wording):
    def route(body, headers):
        require(len(str(body["messages"])) < 8000, wording)
        return chat(body, headers)

    return route


class Ollama:
    """Has no tool template, enforces a schema, and drops messages from the front to fit its context."""

    def __init__(self, context=4096, says_so=True):
        self.context = context
        self.routes = {"/v1/chat/completions": self.complete} | ({"/api/ps": self.loaded} if says_so else {})

    def loaded(self, body, headers):
        return {"models": [{"name": "small:latest", "context_length": self.context}]}

    def complete(self, body, headers):
        require("tools" not in body, "registry.ollama.ai/library/small:latest does not support tools")
        kept = list(body["messages"])
        while len(kept) > 2 and len(str(kept)) // 4 > self.context:
            del kept[1]
        command = next_call(body)[1].get("text")
        said = f"<action>{command}</action>"
        if schema := body.get("response_format"):
            choices = schema["json_schema"]["schema"]["properties"]["action"]["enum"]
            said = json.dumps({"action": command if command in choices else choices[0]})
        return completion({"content": said}, min(len(str(kept)) // 4, self.context), system_fingerprint="fp_ollama")
