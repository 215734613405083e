"""Starting points for an experiment, as changes to the default params."""

from dataclasses import dataclass

from envrig.utils.errors import EnvrigError, suggest


@dataclass(frozen=True)
class Preset:
    """`header` is the comment at the top of params.yaml, and `example` a folder whose files are copied beside it."""

    next_steps: str
    settings: tuple[str, ...] = ()
    header: str = ""
    with_prompts: bool = False
    example: str = ""


_MODELS = ("agent.kind=llm", "designer.kind=llm", "miner.kind=llm")
_NEEDS_A_MODEL = """Set llm.model and its provider's key, such as OPENAI_API_KEY. For your own server, set llm.base_url.
See the cost with `envrig run --estimate`, set a budget, and start with `envrig run`."""


def _as_in_the_paper(needs: str, temperature: float, *settings: str, departures: str, example: str = "") -> Preset:
    return Preset(
        next_steps=f"{needs}\n{_NEEDS_A_MODEL}\nThe top of params.yaml lists where this departs from the paper.",
        settings=(
            *_MODELS,
            "seeds=[0, 1, 2]",
            "extra_arms=[baseline_only]",
            f"agent.llm={{sampling: {{temperature: {temperature}}}}}",
            "designer.llm={sampling: {temperature: 0.7}}",
            "designer.objective=signal",
            "designer.max_revisions=4",
            "miner.llm={sampling: {temperature: 0}}",
            "miner.max_skills=300",
            "miner.test_rollouts=0",
            "retrieval.top_k=5",
            "retrieval.whole_bank_tokens=0",
            *settings,
        ),
        header=f"""# The paper's settings, as its reference code has them. Its control is the arm baseline_only.
# Where we depart from it:
# - Acceptance. Ours: by code, from the objective. Paper: by the model.
# - Designer. Ours also diagnoses and clusters failures first, and may write Chains.
# - Controls. Ours adds `original`, which gets as many tokens as the wrappers cost.
# - Skills. Ours mines rejected wrappers too, keeps examples, curates, and retrieves by when a skill applies.
# - Tasks. Ours picks training tasks by a hash, and scores with the same temperature and history.
# - Prompts are our own, and embeddings come from a local model.
{departures}

""",
        with_prompts=True,
        example=example,
    )


PRESETS = {
    "offline": Preset(
        next_steps="Change to it, look over params.yaml, and start with: envrig run",
        settings=(
            "seeds=[0, 1, 2, 3, 4, 5, 6, 7]",
            "env.train_tasks=16",
            "env.eval_tasks=30",
            "env.max_steps=25",  # which puts most tasks out of the agent's reach
            "baseline.rollouts=1",
        ),
        header="# Sized for the offline roles. With a model, start with seeds: [0], since each is paid for.\n\n",
    ),
    "custom": Preset(
        next_steps="""desk.py is an example of an environment, and agent.py of an agent. Change to the folder, and:
  1. Run it as it is: envrig run
  2. Make desk.py your own, and try it: envrig check desk:Desk
  3. Make agent.py your own, and play it: envrig run -S agent.kind=agent:Policy""",
        settings=("env.bridge=desk:Desk", "env.train_tasks=40", "env.max_steps=10"),
        example="custom",
    ),
    "local": Preset(
        next_steps="""A small support desk, with a model on this machine in all three roles. Change to the folder, and:
  with Ollama:    ollama pull llama3.2 && envrig run
  another model:  envrig run -S llm.model=NAME
  with llama.cpp: envrig run -S llm.base_url=http://127.0.0.1:8080/v1""",
        settings=(
            *_MODELS,
            "env.bridge=desk:Desk",
            "env.train_tasks=4",
            "env.eval_tasks=10",
            "env.max_steps=5",
            "llm.base_url=http://127.0.0.1:11434/v1",
            "llm.model=llama3.2",
            "llm.sampling={temperature: 0.7, max_tokens: 500}",
            "llm.tool_format=constrained",
            "llm.context_tokens=4096",
            "llm.concurrency=1",
            "llm.timeout=1800",
            "baseline.rollouts=2",
            "designer.search_rollouts=4",
            "designer.max_revisions=0",
            "miner.test_rollouts=2",
            "retrieval.top_k=3",
            "retrieval.whole_bank_tokens=1000",
            "workers=1",
        ),
        header="""# Sized for a small model on a CPU, and for Ollama's default context of 4,096 tokens.
# With a GPU, raise the numbers of tasks and rollouts: these are too few to show a gain.

""",
        example="custom",
    ),
    "tau-bench": Preset(
        next_steps=f"""Get tau-bench: pip install --no-deps git+https://github.com/sierra-research/tau-bench
The customer is a model too. It is llm.model, unless you set user.llm.model.
{_NEEDS_A_MODEL}""",
        settings=(*_MODELS, "env.bridge=tau-bench", "env.domain=retail", "env.max_steps=30", "baseline.rollouts=4"),
    ),
    "container": Preset(
        next_steps=f"""tasks/ holds six tasks in Harbor's format. With Docker or Podman running, change to the folder:
  envrig check container
tasks.jsonl and checks/ show the other form, an image and a test command. The top of params.yaml says how to use it.
{_NEEDS_A_MODEL}""",
        settings=(
            *_MODELS,
            "env.bridge=container",
            "env.data=tasks",
            "env.max_steps=30",
            "env.timeout=3600",
            "llm.concurrency=4",
        ),
        header="""# For an image and a test command in place of Harbor's folders, set these under env:
#   data: tasks.jsonl
#   image: python:3.11-slim
#   test_command: python3 $TESTS/check.py
#   tests: checks

""",
        example="container",
    ),
    "harbor": Preset(
        next_steps=f"""Put published Harbor tasks, such as Terminal-Bench, into tasks/ in that folder, or set env.data.
As under Harbor, the agent's commands can reach the network. Try the tasks first: envrig check container
{_NEEDS_A_MODEL}""",
        settings=(
            *_MODELS,
            "env.bridge=container",
            "env.data=tasks",
            "env.network=true",
            "env.command_seconds=900",
            "env.max_steps=100",
            "env.timeout=14400",
            "llm.concurrency=4",
        ),
    ),
    "alfworld": _as_in_the_paper(
        "Get the games: pip install alfworld && alfworld-download. If they are not in ~/.cache/alfworld, set env.data.",
        0.5,
        "env.data=~/.cache/alfworld",
        "env.train_tasks=100",
        "retrieval.method=mmr",
        departures="""# - Ours wraps the tasks that are never or always won. Paper: those won less than 80% of the time.
# - Ours plays each held-out game once a seed. Paper: sampled.""",
    ),
    "swebench": _as_in_the_paper(
        "It needs Docker or Podman, the swebench extra, and the network, for the records and an image per task.",
        0.5,
        "env.bridge=swebench",
        "env.train_from=SWE-bench/SWE-bench_Lite",
        "env.test_network=true",
        "env.train_tasks=100",
        "env.eval_tasks=407",
        "env.max_steps=250",
        "env.timeout=3600",
        "llm.context_tokens=128000",
        "llm.concurrency=4",
        "designer.objective=band",
        "designer.band=[0.4, 0.6]",
        departures="# - Ours submits by a tool. Paper: by printing a line.",
    ),
    "spreadsheetbench": _as_in_the_paper(
        "It needs its extra, LibreOffice, Docker or Podman, and env.data: the folder with dataset.json.",
        0.5,
        "env.bridge=spreadsheetbench",
        "env.image=image",
        "env.train_tasks=100",
        "env.eval_tasks=299",
        "env.max_steps=24",
        "llm.concurrency=4",
        "designer.objective=band",
        "designer.band=[0.2, 0.8]",
        "designer.max_revisions=1",
        departures="""# - Ours splits one dataset by a hash. Paper: learns from Verified, scores 299 of the full set.
# - Ours aims at a band. Paper: a lower rate that stays above about 0.2.""",
        example="spreadsheetbench",
    ),
    "officeqa": _as_in_the_paper(
        "Request the questions from Databricks. Set env.data to that CSV file, and env.documents.",
        0.3,
        "env.bridge=officeqa",
        "env.scorer=exact_match",
        "env.train_tasks=50",
        "env.dev_tasks=24",
        "env.max_steps=30",
        "designer.objective=band",
        departures="# - Ours splits by a hash. For the paper's split, name its id_split folder in env.id_split.",
    ),
    "webarena": _as_in_the_paper(
        "Run `envrig setup webarena`, and set env.sites.NAME to the address of each site that you run.",
        0.7,
        "env.bridge=webarena",
        "env.sites={}",
        "env.train_tasks=80",
        "env.eval_tasks=812",
        "env.max_steps=30",
        "llm.context_tokens=128000",
        "llm.concurrency=2",
        "baseline.rollouts=3",
        "designer.objective=band",
        "designer.band=[0.4, 0.6]",
        "designer.max_revisions=2",
        departures="""# - Ours holds out whole templates. Paper: its training tasks are among those that it scores.
# - Ours grades with WebArena-Verified. Paper: the original evaluator, which partly asks a model.""",
    ),
    "miniwob": Preset(
        next_steps=f"Run `envrig setup miniwob`.\n{_NEEDS_A_MODEL}",
        settings=(*_MODELS, "env.bridge=miniwob", "env.max_steps=10", "llm.concurrency=2"),
    ),
}


def preset_named(name: str) -> Preset:
    if name not in PRESETS:
        raise EnvrigError(f"unknown preset '{name}'. {suggest(name, PRESETS)}")
    return PRESETS[name]
