# Sized for the offline roles. With a model, start with seeds: [0], since each is paid for.

env:
  bridge: alfworld     # an installed bridge, or module:name
  data: ""             # a path for the bridge; without one, alfworld generates tasks
  train_tasks: 16      # the most tasks to learn from
  dev_tasks: 100       # the most to tune on, from the rest of the training split
  eval_tasks: 30       # the most to score, per split
  eval_splits: []      # [] scores the held-out splits; use [dev] while you tune
  max_steps: 25
  timeout: 600         # seconds after which a call into the environment counts as hung
  # Other keys go to the bridge's constructor.

other_envs: {}         # for Chains across bridges, such as {puzzles: {bridge: toy24}}
seeds: [0, 1, 2, 3, 4, 5, 6, 7] # each one repeats the whole experiment
rounds: 1              # each further one designs against what the agent still fails with its skills
stop_early: true       # after a later round that adds nothing
start_banks: {}        # by round, a folder of skills that reshaped starts from in place of its last bank
extra_arms: []         # any of: baseline_only, generated, undiagnosed, random_recall, gepa, gepa_wrapped
ignore_files: []       # patterns of local files that your code reads, but whose edits change no result

llm:                   # for the roles whose kind is llm
  base_url: ""         # empty is OPENAI_BASE_URL, or else the provider that the model's name implies
  model: ""
  key_variable: OPENAI_API_KEY   # never the key itself; this default stands for any well-known provider's
  moved: {}            # {OLD: NEW} for a server with a new address, whose replies are then kept
  sampling: {}         # such as {temperature: 0.7}
  context_tokens: 32000
  concurrency: 16      # calls in flight
  price: null          # dollars per million tokens: {input: 0.4, cached: 0.1, output: 1.6}; null is the list price

budget:                # for all that this folder ever pays; raise it to resume
  tokens: null
  usd: null

agent:
  kind: offline        # offline, llm, module:name, or command with `command: python my_agent.py`
  llm: {}              # what differs from the llm section for this role
  max_seconds: 600     # for an agent of your own, which is then stopped and graded

baseline:
  rollouts: 1          # per training task

cluster:
  imported: false      # true: flaws in the logs of `envrig import` join the clusters, and steer generate

designer:
  kind: offline
  llm: {}
  objective: curriculum  # a first win where most rollouts lose. Or signal, band or weakness: see docs/validation.md
  search_rollouts: 12  # the most that curriculum spends on a task in a round
  band: [0.3, 0.7]
  weakness: ""         # in words, such as: answers without scrolling
  rollouts: 5          # per wrapper, for signal and weakness
  max_revisions: 5

review: optional       # required: only wrappers approved in `envrig review` are mined

miner:
  kind: offline
  llm: {}
  max_skills: 150      # per arm
  max_replays: 300     # per arm and task, to cut a win down to what it needed
  test_rollouts: 4     # per arm and training task, to test the skills, unless agent and miner are both offline

retrieval:
  method: cosine       # cosine takes the nearest skills, and mmr more varied ones
  whole_bank_tokens: 4000   # a bank of up to this size is given whole
  top_k: 8             # skills of each kind, per task, from a larger one

embedding:
  model: sentence-transformers/all-MiniLM-L6-v2   # a hub name or a folder

gate:                  # for `envrig promote` and the nightly flow
  rollouts: 5          # per dev task and bank, each with its own seed; for `envrig audit` too
  min_tasks: 30        # with fewer dev tasks, it does not decide
  max_cost_ratio: 1.25 # of an episode's tokens, or else steps, to those under the current bank
  unsafe: {}           # behaviours that must not rise: {name: file.py}, each with measure(steps)

workers: 2             # processes; never changes a result
executor: local        # or dask, to run them on a cluster; never changes a result either
dask:
  scheduler: ""        # such as tcp://HOST:8786; empty starts a cluster on this machine
