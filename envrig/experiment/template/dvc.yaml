# Rollouts and model replies are kept in a journal outside these outputs, so a stage pays only for what is new.
# `persist` leaves a stage its last output, from which a clone that has only pulled refills that journal.
# data/tasks/<role>.txt changes with the role's code, model, sampling, prompts, endpoint and the files that it reads.
# objective.txt changes with the objective's settings, and reviews.txt with the decisions in reviews.json
# and with all that decides the tests of skills.
# imports.txt changes with the imported logs, where cluster.imported is true, and banks.txt with start_banks and stop_early.
# data/retries/<stage>.txt changes when the stage has left errors that deserve another try.
# Beside it lies paid work that is in no stage, such as an audit's. report.txt changes with that, and with the params.
stages:
  tasks:
    desc: Pick the tasks, and note the versions of their data and of the code.
    cmd: python -m envrig.stages tasks
    # The data and the installed code lie outside the repository, where only this quick check can see a change.
    always_changed: true
    outs:
      - data/tasks
      - data/retries: {persist: true}

  baseline:
    desc: Roll out each training task as it is.
    cmd: python -m envrig.stages baseline
    deps:
      - data/tasks/versions.json
      - data/tasks/agent.txt
      - data/retries/baseline.txt
      - data/tasks/training.parquet
    params: [seeds, env.max_steps, agent.kind, baseline]
    outs:
      - data/baseline: {persist: true}
    metrics:
      - data/metrics/baseline.json

  cluster:
    desc: Describe each failure, and group the descriptions.
    cmd: python -m envrig.stages cluster
    deps:
      - data/tasks/versions.json
      - data/tasks/designer.txt
      - data/tasks/imports.txt
      - data/baseline
    params: [seeds, designer.kind, embedding]
    outs:
      - data/cluster: {persist: true}
      - data/plots/clusters.json
    metrics:
      - data/metrics/cluster.json

  generate:
    desc: Propose wrappers for the tasks that the objective wants changed.
    cmd: python -m envrig.stages generate
    deps:
      - data/tasks/versions.json
      - data/tasks/designer.txt
      - data/tasks/objective.txt
      - data/tasks/training.parquet
      - data/baseline
      - data/cluster
    params: [seeds, extra_arms, env.max_steps, designer.kind]
    outs:
      - data/generate: {persist: true}

  validate:
    desc: Check the wrappers, try them on fresh rollouts, revise them, and search for wins.
    cmd: python -m envrig.stages validate
    deps:
      - data/tasks/versions.json
      - data/tasks/agent.txt
      - data/tasks/designer.txt
      - data/tasks/objective.txt
      - data/retries/validate.txt
      - data/tasks/training.parquet
      - data/baseline
      - data/cluster
      - data/generate
    params: [seeds, extra_arms, env.max_steps, agent.kind, designer.max_revisions]
    outs:
      - data/validate: {persist: true}
    metrics:
      - data/metrics/validate.json

  control:
    desc: Spend as much on the original tasks.
    cmd: python -m envrig.stages control
    deps:
      - data/tasks/versions.json
      - data/tasks/agent.txt
      - data/retries/control.txt
      - data/tasks/training.parquet
      - data/baseline
      - data/generate
      - data/validate
    params: [seeds, extra_arms, env.max_steps, agent.kind]
    outs:
      - data/control: {persist: true}
    metrics:
      - data/metrics/control.json

  mine:
    desc: Mine, curate and test a bank of skills for each arm.
    cmd: python -m envrig.stages mine
    deps:
      - data/tasks/versions.json
      - data/tasks/miner.txt
      - data/tasks/reviews.txt
      - data/retries/mine.txt
      - data/tasks/training.parquet
      - data/baseline
      - data/validate
      - data/control
    params: [seeds, extra_arms, review, miner.kind, miner.max_skills, miner.max_replays, embedding]
    outs:
      - data/mine: {persist: true}

  evaluate:
    desc: Score each arm on the same unwrapped tasks.
    cmd: python -m envrig.stages evaluate
    deps:
      - data/tasks/versions.json
      - data/tasks/agent.txt
      - data/retries/evaluate.txt
      - data/tasks/scored.parquet
      - data/mine
    params: [seeds, extra_arms, env.max_steps, agent.kind, retrieval, embedding]
    outs:
      - data/evaluate: {persist: true}

  rounds:
    desc: Repeat the stages from baseline to evaluate for each later round, with the skills so far.
    cmd: python -m envrig.stages rounds
    deps:
      - data/tasks/versions.json
      - data/tasks/agent.txt
      - data/tasks/designer.txt
      - data/tasks/miner.txt
      - data/tasks/objective.txt
      - data/tasks/reviews.txt
      - data/tasks/imports.txt
      - data/tasks/banks.txt
      - data/tasks/training.parquet
      - data/tasks/scored.parquet
      - data/retries/rounds.txt
      - data/baseline
      - data/validate
      - data/control
      - data/mine
    params: [seeds, rounds, extra_arms, env.max_steps, baseline, designer.max_revisions, review, miner.max_skills,
      miner.max_replays, retrieval, embedding]
    outs:
      - data/rounds: {persist: true}

  report:
    desc: Build the store and the page, and print the results.
    cmd: python -m envrig.stages report
    deps:
      - data/tasks
      - data/baseline
      - data/cluster
      - data/generate
      - data/validate
      - data/control
      - data/mine
      - data/evaluate
      - data/rounds
    outs:
      # Readers keep it during a run, and DVC never restores one from before an import or a promotion.
      - data/envrig.duckdb: {persist: true}
      - data/report.html
      - data/plots/success.json
    metrics:
      - data/metrics/report.json

plots:
  - data/plots/success.json:
      title: Success by split and arm
      template: bar_horizontal
      x: success
      y: arm
  - data/plots/clusters.json:
      title: Failures by cluster
      template: bar_horizontal_sorted
      x: size
      y: name
