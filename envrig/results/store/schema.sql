-- The comment above a table, and the one after a column, are copied into the store.

-- The version of this file's format.
CREATE TABLE store_format (
    version INTEGER  -- Raised when the tables change in a way that older readers cannot follow.
);

-- What produced this store: one row.
CREATE TABLE runs (
    run_id VARCHAR,  -- A digest of the other columns.
    params JSON,  -- params.yaml, less the settings that cannot change a result.
    envrig_version VARCHAR,  -- The version of the envrig package.
    code_version VARCHAR,  -- A digest of envrig's source, and the bridge's.
    data_version VARCHAR,  -- A digest of the tasks that were used.
    model_version VARCHAR,  -- For each role, its model or kind, and a digest of its source, sampling and prompts.
    verifier_version VARCHAR  -- The bridge's name, and a digest of its source and options.
);

-- The tasks of the experiment. Held-out tasks are listed only if they were scored.
CREATE TABLE tasks (
    task_id VARCHAR,  -- The bridge's id for the task.
    split VARCHAR,  -- The bridge's name for the task's split, or dev.
    role VARCHAR,  -- training (for some seed), dev, held-out, or generated for an arm that plays new tasks.
    goal VARCHAR,  -- What the agent is asked to do.
    version VARCHAR,  -- Changes with the task's data.
    broken VARCHAR  -- Why the task was left out. NULL if it works.
);

-- One row per rollout.
CREATE TABLE episodes (
    episode_id VARCHAR,  -- A digest of stage, seed, round, arm, task, wrapper and the rollout's number. For a log, of its content.
    stage VARCHAR,  -- baseline, validate, control, mine (tests of skills) or evaluate; audit, gate or try for those commands; or import.
    seed INTEGER,  -- Which repeat of the whole experiment.
    round INTEGER,  -- The round, from 1.
    arm VARCHAR,  -- none, original, reshaped, or an extra arm. NULL in the first round's baseline, which all trained arms mine.
    task_id VARCHAR,  -- Joins tasks.
    goal VARCHAR,  -- The task as the agent was told it.
    source VARCHAR,  -- The family of log that it was imported from. NULL if it was played here.
    split VARCHAR,  -- The bridge's name for the task's split, or dev.
    wrapper_id VARCHAR,  -- Joins wrappers. NULL for an unwrapped task.
    outcome VARCHAR,  -- success, failure, error or unknown. Only the first two enter rates.
    score DOUBLE,  -- The verifier's score. NULL without a verdict.
    steps INTEGER,  -- The agent's own actions, blocked ones included. For a log, its turns.
    tokens BIGINT,  -- Model tokens used. 0 for the offline agent.
    cost DOUBLE,  -- US dollars, with a simulated user's and a judge's. NULL where no price is known.
    seconds DOUBLE,  -- Wall time when it was played. Times are the only columns that differ between equal runs.
    ending VARCHAR,  -- done if the task ended, steps or time if those ran out, or gave_up. NULL for an error.
    error VARCHAR,  -- What broke, where the outcome is error.
    late_error VARCHAR,  -- What the agent raised after the episode's end. The verdict stands, but tokens may be missing.
    warnings VARCHAR,  -- The warnings on its model calls, with commas between. NULL if there were none.
    env_first_observation VARCHAR,  -- What the environment said on reset.
    first_observation VARCHAR,  -- What the agent saw first, after all layers.
    parts BOOLEAN[],  -- Under a Chain, whether each task passed. Empty otherwise.
    details JSON,  -- What else the verifier said, such as the scorer that it used. NULL if nothing.
    instructions VARCHAR,  -- The operator's policy. NULL if the environment has none, and for a log.
    feedback VARCHAR  -- What the verifier found wrong, in words. NULL if it said nothing.
);

-- One row per action, with both sides of it.
CREATE TABLE steps (
    episode_id VARCHAR,  -- Joins episodes.
    t INTEGER,  -- The position in the episode, from 0. A Stage's actions come first.
    turn INTEGER,  -- Which of the agent's replies held the action, from 0. NULL where a Stage acted.
    part INTEGER,  -- Which task of a Chain was being played, from 0.
    message VARCHAR,  -- What the agent wrote beside its action, or said to the user. NULL if nothing.
    action VARCHAR,  -- What the agent sent: a command, or tool(argument=JSON). NULL where a Stage acted.
    tool VARCHAR,  -- The name of the tool in action, or in env_action where a Stage acted.
    arguments JSON,  -- The arguments of that call.
    env_action VARCHAR,  -- What the environment got. NULL where a Contract blocked the action.
    env_observation VARCHAR,  -- What the environment said. NULL where it got nothing.
    observation VARCHAR,  -- What the agent saw. NULL where a Stage acted.
    error VARCHAR,  -- Why the action failed, as the agent or the Stage was told. NULL if it did not.
    changed_by VARCHAR,  -- The layers that made a difference, as kind:position with commas between. NULL if none did.
    hidden_commands VARCHAR[],  -- Commands that the environment listed and the agent was not shown.
    added_commands VARCHAR[],  -- Commands that the agent was shown and the environment did not list.
    reasoning VARCHAR  -- What the agent's model thought before the action, as far as the provider shows that.
);

-- Groups of baseline failures that went wrong in the same way.
CREATE TABLE clusters (
    cluster_id VARCHAR,  -- Seed, round, and rank by size.
    seed INTEGER,  -- Which repeat of the whole experiment.
    round INTEGER,  -- The round, from 1.
    name VARCHAR,  -- What its failures have in common, in a few words.
    description VARCHAR,  -- The description of a typical failure.
    size INTEGER,  -- How many failures it has.
    examples VARCHAR[],  -- The episode ids of up to three typical failures.
    share_of_losses DOUBLE,  -- From envrig diagnose: the share of all losses that show its behaviour. NULL elsewhere.
    share_of_wins DOUBLE,  -- The same for wins. NULL if there are none, or if they were not examined.
    shown_in VARCHAR[]  -- The ids of the wins and losses behind those two shares.
);

-- How each failed baseline episode went wrong.
CREATE TABLE failures (
    episode_id VARCHAR,  -- Joins episodes.
    cluster_id VARCHAR,  -- Joins clusters.
    rank INTEGER,  -- 1 for the failure nearest to the centre of its cluster.
    label VARCHAR,  -- The failure in a few words.
    description VARCHAR,  -- The text that was embedded and clustered.
    findings JSON,  -- Named observations, each with the commands that it concerns. `fault` says whose, if not the agent's.
    cited INTEGER[]  -- The values of steps.t that show it.
);

-- The guards that envrig diagnose proposed, each replayed over the logs.
CREATE TABLE guards (
    wrapper_id VARCHAR,  -- Joins wrappers.
    cluster_id VARCHAR,  -- Joins clusters.
    losses INTEGER,  -- How many losses it was replayed over.
    losses_caught INTEGER,  -- In how many of those it would have stepped in.
    wins INTEGER,  -- How many wins it was replayed over.
    wins_disturbed INTEGER  -- In how many of those it would have stepped in.
);

-- Every wrapper that was proposed or imported, accepted or not.
CREATE TABLE wrappers (
    wrapper_id VARCHAR,  -- A digest of seed, round, arm, task, attempt and layers.
    seed INTEGER,  -- Which repeat of the whole experiment.
    round INTEGER,  -- The round, from 1.
    arm VARCHAR,  -- reshaped, or an extra arm with wrapped episodes. NULL for an imported wrapper, and for a guard.
    task_id VARCHAR,  -- Joins tasks.
    attempt INTEGER,  -- 0 for the first that was tried on its task, and so on.
    rung INTEGER,  -- Its place in a ladder of variants, from 0 for the easiest.
    cluster_id VARCHAR,  -- Joins clusters. NULL for a task that never failed.
    direction VARCHAR,  -- easier, harder, or drill for a weakness that the user named.
    weakness VARCHAR,  -- What it targets.
    expected VARCHAR,  -- What the designer expected of it.
    layers JSON,  -- Its layers, innermost first, as in a wrapper file.
    measure VARCHAR,  -- The code that measures its weakness in an episode, if it has any.
    status VARCHAR,  -- accepted, rejected (still mined), refused (by a free check or for cheating; never mined), untried, imported, or flagged on import.
    ruling VARCHAR,  -- accepted, too_hard, too_easy, no_gain, unchanged, blocking, cheating or broken. NULL if it was not judged.
    reason VARCHAR,  -- Why it has that status.
    review VARCHAR,  -- approved or rejected, in envrig review. NULL if nobody has decided.
    review_note VARCHAR,  -- What the reviewer said.
    rollouts INTEGER,  -- Its fresh rollouts.
    successes INTEGER,  -- How many of those won.
    origin VARCHAR  -- designer; cluster, if it had worked on another task; or search, if code made it from the agent's rollouts.
);

-- The skill bank of each arm.
CREATE TABLE skills (
    skill_id VARCHAR,  -- A digest of seed, round, arm and content.
    seed INTEGER,  -- Which repeat of the whole experiment.
    round INTEGER,  -- The round, from 1.
    arm VARCHAR,  -- original, reshaped, or an extra arm. NULL for an imported skill.
    kind VARCHAR,  -- Skills compete in retrieval only with others of their kind.
    title VARCHAR,  -- A few words.
    when_to_use VARCHAR,  -- Compared with a task's goal in retrieval.
    content VARCHAR,  -- The lesson, in words.
    data JSON,  -- The lesson as the offline agent follows it.
    support INTEGER,  -- How many training tasks bear it out.
    embedding FLOAT[]  -- The unit vector of when_to_use.
);

-- The skills that were mined and did not reach the bank, or that left it.
CREATE TABLE dropped_skills (
    skill_id VARCHAR,  -- As in skills. Joins episode_skills, for the episodes that tested it.
    seed INTEGER,  -- Which repeat of the whole experiment.
    round INTEGER,  -- The round, from 1.
    arm VARCHAR,  -- original, reshaped, or an extra arm.
    kind VARCHAR,  -- As in skills.
    title VARCHAR,  -- A few words.
    when_to_use VARCHAR,  -- The tasks that it was meant for.
    content VARCHAR,  -- The lesson, in words.
    reason VARCHAR  -- Why it was dropped.
);

-- Which episodes a skill came from, and which it was given to.
CREATE TABLE episode_skills (
    episode_id VARCHAR,  -- Joins episodes.
    skill_id VARCHAR,  -- Joins skills.
    relation VARCHAR,  -- source: the skill was mined from the episode. retrieved: the agent had it there.
    rank INTEGER  -- For a retrieved skill, 1 for the nearest to the goal.
);

-- What each arm's miner was given, and what it used.
CREATE TABLE mining (
    seed INTEGER,  -- Which repeat of the whole experiment.
    round INTEGER,  -- The round, from 1.
    arm VARCHAR,  -- original, reshaped, or an extra arm.
    rollouts INTEGER,  -- The graded episodes that it read.
    replays INTEGER,  -- Its replays on the bare environment, which involve no agent.
    faults INTEGER  -- The tasks whose mining the environment cut short. The next run tries them again.
);

-- One row per model call that this run rests on, or that audit, the gate, try or diagnose made. Empty while all roles are offline.
CREATE TABLE llm_calls (
    call_id VARCHAR,  -- The call's key in the journal.
    stage VARCHAR,  -- The stage that made it.
    seed INTEGER,  -- Which repeat of the whole experiment.
    round INTEGER,  -- The round, from 1.
    arm VARCHAR,  -- The arm that it trained. NULL where all arms share it, and in cluster and evaluate.
    episode_id VARCHAR,  -- Joins episodes, for the agent's calls.
    role VARCHAR,  -- agent, designer, miner, user, judge, or check for the calls that test key and model.
    model VARCHAR,  -- The model that was asked for.
    served_by VARCHAR,  -- The model that the server says it used.
    tokens BIGINT,  -- Prompt and completion tokens together.
    prompt_tokens BIGINT,  -- Tokens sent, cached ones included.
    cached_tokens BIGINT,  -- Prompt tokens that the provider had cached.
    completion_tokens BIGINT,  -- Tokens received, reasoning included.
    reasoning_tokens BIGINT,  -- Completion tokens that went on reasoning.
    cost DOUBLE,  -- US dollars, at its role's price when it was made. NULL where there is none.
    seconds DOUBLE,  -- Wall time of the try that worked.
    finish_reason VARCHAR,  -- Why the reply ended, in the server's words.
    warning VARCHAR,  -- tools_ignored, no_images, prompt_cut, too_long, filtered, refused, bad_call, only_reasoning, reply_cut or no_usage.
    prompt VARCHAR,  -- The last message of the request.
    reply JSON,  -- The assistant's message.
    arms VARCHAR[]  -- All arms that it trained. Miners that read the same episodes share a call, and each is charged for it.
);

-- The decisions of the promotion gate, as in promotions/decisions.json.
CREATE TABLE promotions (
    number INTEGER,  -- From 1.
    decided_at TIMESTAMP,  -- In UTC.
    outcome VARCHAR,  -- promoted, rejected, undecided or went_back.
    reason VARCHAR,  -- Why.
    round INTEGER,  -- The round whose bank was the candidate. NULL for a folder that was named.
    candidate VARCHAR,  -- A digest of the candidate's folder.
    previous VARCHAR,  -- The promoted bank before this decision. NULL for none.
    current VARCHAR,  -- The promoted bank after it.
    evidence JSON  -- Success, cost and unsafe behaviours under both banks, and the gain. NULL without a comparison.
);

-- The success of the policies that envrig train made, on the scored tasks.
CREATE TABLE training_curves (
    name VARCHAR,  -- The training's output folder.
    policy VARCHAR,  -- The model that it started from, or the small policy.
    split VARCHAR,  -- The scored split.
    arm VARCHAR,  -- original or reshaped.
    versus VARCHAR,  -- For a paired difference, the arm that is subtracted. NULL otherwise.
    step INTEGER,  -- The optimiser steps of reshaped. The control has had more where it makes up for a run's search.
    success DOUBLE,  -- The rate or the difference, as a share of 1.
    low DOUBLE,  -- The lower end of its 95% interval, as in results.
    high DOUBLE,  -- The upper end of that interval.
    worst_seed DOUBLE,  -- The lowest figure of any one seed.
    best_seed DOUBLE,  -- The highest.
    rollouts DOUBLE,  -- What the arm has spent until then, per seed.
    seeds INTEGER,  -- How many seeds it rests on.
    errors INTEGER,  -- The scored episodes that broke, and enter no rate.
    verifier_version VARCHAR  -- As in runs, when it was trained.
);

-- One row per optimiser step of envrig train.
CREATE TABLE training_steps (
    name VARCHAR,  -- Joins training_curves.
    arm VARCHAR,  -- original or reshaped.
    seed INTEGER,  -- Which repeat of the training.
    step INTEGER,  -- From 1.
    reward DOUBLE,  -- The mean over its graded rollouts, wrapped ones included.
    errors INTEGER,  -- Its rollouts that broke.
    groups INTEGER,  -- Its groups of rollouts.
    mixed_groups INTEGER,  -- Those whose rewards differed. Only they give a gradient.
    wrapped_groups INTEGER  -- Those that were helped or hindered.
);

-- Every figure that the report shows.
CREATE TABLE results (
    round INTEGER,  -- The round, from 1.
    split VARCHAR,  -- The scored split. NULL for training figures.
    arm VARCHAR,  -- none, original, reshaped, or an extra arm.
    versus VARCHAR,  -- For a paired difference, the arm that is subtracted. NULL otherwise.
    metric VARCHAR,  -- For a split: success, steps, errors, success_of_all_attempts, valid_actions, recovery, gave_up, episode_tokens. Per seed: rollouts and tokens up to this round, replays, skills. Without an arm: tokens, cost, and seeds for the number of replicates.
    value DOUBLE,  -- The figure. Rates are shares of 1.
    low DOUBLE,  -- The lower end of its 95% interval, over scored tasks and, with several, seeds. NULL under 10 tasks.
    high DOUBLE,  -- The upper end of that interval.
    tasks INTEGER,  -- How many tasks it rests on.
    within_noise BOOLEAN  -- For a difference: the interval includes 0, or there is none.
);
